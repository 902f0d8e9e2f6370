#include "runtime/bench/step_counter.h"

#include <c10/util/ScopeExit.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <set>

namespace braid {
namespace {

// RecordFunction takes plain functions, which find their counter through the thread's debug info.
struct CounterOfThread final : c10::DebugInfoBase {
  static constexpr c10::DebugInfoKind kKind = c10::DebugInfoKind::PRODUCER_INFO;

  explicit CounterOfThread(StepCounter& own) : counter(own) {}

  static StepCounter& get() {
    return static_cast<CounterOfThread*>(c10::ThreadLocalDebugInfo::get(kKind))->counter;
  }

  StepCounter& counter;
};

using Operands = std::set<std::pair<const void*, size_t>>;

template <class Values>
void add_operands(Operands& operands, const Values& values) {
  for (const c10::IValue& value : values) {
    if (value.isList()) add_operands(operands, value.toListRef());
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().is_cuda())
      operands.emplace(value.toTensor().const_data_ptr(), value.toTensor().nbytes());
  }
}

}  // namespace

struct StepCounter::AtenCall final : at::ObserverContext {
  int64_t launches_before = 0;
  Operands operands;
};

StepCounter::StepCounter(const Mesh& mesh, const KernelProfiler& profiler)
    : Watcher(mesh.watchers()), profiler_(profiler) {
  if (mesh.device().is_cuda()) gpu_.emplace();
  if (gpu_ && !gpu_->is_counting()) gpu_.reset();
}

// An outermost operation that launches anything reads or writes each of its operands once.
at::CallbackHandle StepCounter::observe_aten() {
  const auto begin = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    StepCounter& self = CounterOfThread::get();
    if (self.aten_depth_++ > 0 || !self.gpu_ || self.profiler_.is_in_scope()) return nullptr;
    auto context = std::make_unique<AtenCall>();
    context->launches_before = self.gpu_->calls().launches;
    add_operands(context->operands, call.inputs());
    return context;
  };
  const auto end = [](const at::RecordFunction& call, at::ObserverContext* context) {
    StepCounter& self = CounterOfThread::get();
    --self.aten_depth_;
    auto* const own = static_cast<AtenCall*>(context);
    if (own == nullptr || !self.gpu_ || self.gpu_->calls().launches == own->launches_before) return;
    add_operands(own->operands, call.outputs());
    for (const auto& operand : own->operands)
      self.counts_.aten_bytes += static_cast<double>(operand.second);
  };
  return at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end)
                                        .needsInputs(true)
                                        .needsOutputs(true)
                                        .scopes({at::RecordScope::FUNCTION}));
}

Json StepCounter::count(const std::function<void()>& step) {
  counts_ = {};
  const double bytes_before = profiler_.total().bytes;
  const GpuCalls before = gpu_ ? gpu_->calls() : GpuCalls();
  const c10::DebugInfoGuard of_thread(CounterOfThread::kKind,
                                      std::make_shared<CounterOfThread>(*this));
  const auto stop_observing = c10::make_scope_exit([observer = gpu_ ? observe_aten() : 0] {
    if (observer != 0) at::removeCallback(observer);
  });
  step();
  Json counts{{"gb_moved", (profiler_.total().bytes - bytes_before + counts_.aten_bytes) / 1e9},
              {"collectives", counts_.collectives},
              {"exposed_collectives", counts_.exposed},
              {"messages", counts_.messages}};
  if (!gpu_) return counts;
  counts["launches"] = gpu_->calls().launches - before.launches;
  counts["host_waits"] = gpu_->calls().host_waits - before.host_waits;
  return counts;
}

void StepCounter::started(const Activity& wait) {
  ++counts_.collectives;
  counts_.messages += wait.messages;
  flops_at_start_[wait.operation_id] = profiler_.total().flops;
}

void StepCounter::enter(const Activity& activity) {
  const auto start = flops_at_start_.extract(activity.operation_id);
  if (start && start.mapped() == profiler_.total().flops) ++counts_.exposed;
}

}  // namespace braid
