#include "tests/support/cpu_recorder.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <torch/library.h>

#include <cstring>
#include <set>

#include "kernels/fused/launch.h"
#include "utils/error.h"

namespace braid::test {
namespace {

constexpr c10::DispatchKey kNoting = c10::DispatchKey::TESTING_ONLY_GenericMode;

using Notes = std::vector<std::function<void()>>;

// The dispatcher and a Launcher take plain functions.
Notes*& open_notes() {
  thread_local Notes* notes = nullptr;
  return notes;
}

// Keeps the tensors' storage alive, whatever becomes of the caller's handles.
c10::IValue pinned(const c10::IValue& value) {
  if (value.isTensor() && value.toTensor().defined()) return value.toTensor().variable_data();
  if (!value.isTensorList()) return value;
  std::vector<at::Tensor> tensors = value.toTensorVector();
  for (at::Tensor& tensor : tensors) tensor = tensor.variable_data();
  return tensors;
}

torch::jit::Stack last_pinned(const torch::jit::Stack& stack, size_t count) {
  torch::jit::Stack values(stack.end() - static_cast<int64_t>(count), stack.end());
  for (c10::IValue& value : values) value = pinned(value);
  return values;
}

void run_again(const c10::OperatorHandle& operation, const torch::jit::Stack& arguments,
               const torch::jit::Stack& results) {
  const c10::NoGradGuard plain;
  torch::jit::Stack stack = last_pinned(arguments, arguments.size());
  operation.callBoxed(stack);
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].isTensor() || !results[i].toTensor().defined()) continue;
    const at::Tensor& place = results[i].toTensor();
    if (operation.schema().name().starts_with("aten::empty") && place.numel() > 0) {
      std::memset(place.data_ptr(), 0xff, place.nbytes());
    } else if (!place.is_alias_of(stack[i].toTensor())) {
      place.copy_(stack[i].toTensor());
    }
  }
}

void note_operation(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard only_the_outermost(kNoting);
  const c10::FunctionSchema& schema = operation.schema();
  const std::set<std::string> reads{"aten::item",    "aten::_local_scalar_dense",
                                    "aten::equal",   "aten::is_nonzero",
                                    "aten::nonzero", "aten::masked_select"};
  require(!reads.contains(schema.name()), schema.name(), " would wait for a GPU");
  torch::jit::Stack arguments = last_pinned(*stack, schema.arguments().size());
  operation.callBoxed(stack);
  open_notes()->emplace_back([operation, given = std::move(arguments),
                              results = last_pinned(*stack, schema.returns().size())] {
    run_again(operation, given, results);
  });
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&note_operation>());
}

void launch_and_note(const fused::Launch& launch) {
  fused::launch_on_cpu(launch);
  if (open_notes() != nullptr)
    open_notes()->emplace_back([launch] { fused::launch_on_cpu(launch); });
}

class CpuRecorder final : public GraphRecorder {
 public:
  void begin() override { note_in(&notes_); }

  std::function<void()> end() override {
    note_in(nullptr);
    if (notes_.empty()) return nullptr;
    return [notes = std::exchange(notes_, {})] {
      for (const std::function<void()>& note : notes) note();
    };
  }

  void abandon() noexcept override { note_in(nullptr); }
  void forget() override {}

 private:
  static void note_in(Notes* notes) {
    open_notes() = notes;
    c10::impl::tls_set_dispatch_key_included(kNoting, notes != nullptr);
  }

  Notes notes_;
};

}  // namespace

std::unique_ptr<GraphRecorder> cpu_recorder() { return std::make_unique<CpuRecorder>(); }

Kernels recordable_kernels() { return Kernels(launch_and_note); }

}  // namespace braid::test
