// Stands in for ATen's CUDA kernels. The real operation has a dry run, so that its checks, its
// allocations and its results' strides are the real ones. Then its CPU form is queued on the same
// memory. That holds no tensor, so blocks are reused just as on a card.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <cstring>

#include "tests/simulated_gpu/compute/gpu_only.h"
#include "tests/simulated_gpu/device/report.h"
#include "tests/simulated_gpu/device/settings.h"
#include "tests/simulated_gpu/device/streams.h"

namespace simulated_gpu {
namespace {

using torch::jit::Stack;

at::Tensor on_backing(Task& task, const at::Tensor& tensor, bool writes) {
  if (!tensor.defined() || tensor.unsafeGetTensorImpl()->is_wrapped_number()) return tensor;
  if (!tensor.is_cuda()) return tensor.detach().clone();  // a launch takes such scalars by value
  const size_t bytes =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.element_size());
  return at::from_blob(task.touch(tensor.const_data_ptr(), bytes, writes), tensor.sizes(),
                       tensor.strides(), tensor.scalar_type());
}

c10::IValue on_backing(Task& task, const c10::IValue& value, bool writes) {
  if (value.isTensor()) return on_backing(task, value.toTensor(), writes);
  if (value.isDevice()) return c10::Device(at::kCPU);
  if (value.isGenerator()) {
    const at::Generator generator = value.toGenerator();
    return at::detail::createCPUGenerator(generator.current_seed() + generator.get_offset());
  }
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(on_backing(task, item, writes));
  return list;
}

void deliver(const c10::IValue& place, const c10::IValue& value) {
  for (size_t i = 0; place.isTensorList() && i < place.toListRef().size(); ++i)
    deliver(place.toListRef()[i], value.toListRef()[i]);
  if (!place.isTensor() || !place.toTensor().defined() || place.toTensor().numel() == 0) return;
  if (place.toTensor().const_data_ptr() != value.toTensor().const_data_ptr())
    place.toTensor().copy_(value.toTensor().reshape(place.toTensor().sizes()));
}

class CudaOperation final : public c10::OperatorKernel {
 public:
  explicit CudaOperation(const c10::OperatorHandle& operation)
      : operation_(operation),
        real_(operation.getComputedKernelForDispatchKey(c10::DispatchKey::CUDA)),
        name_(c10::toString(operation.operator_name())) {}

  void operator()(const c10::OperatorHandle& /*same*/, c10::DispatchKeySet keys, Stack* stack) {
    if (DryRun::active() != nullptr) return real_.callBoxed(operation_, keys, stack);
    const Stack given = torch::jit::last(*stack, operation_.schema().arguments().size()).vec();
    if (is_transfer(given)) return real_.callBoxed(operation_, keys, stack);
    const size_t others = stack->size() - given.size();
    try {
      const DryRun dry_run;
      real_.callBoxed(operation_, keys, stack);
      if (DryRun::active()->launches == 0) return;  // a view, or an allocation
    } catch (const DryRun::NeedsValues&) {
      stack->resize(others);
      return run_and_wait(given, *stack);
    }
    queue(given, Stack(stack->begin() + static_cast<int64_t>(others), stack->end()),
          std::make_shared<Stack>());
  }

 private:
  // These go to cudaMemcpyAsync, which has rules of its own.
  bool is_transfer(const Stack& given) const {
    return name_ == "aten::copy_" && given[0].toTensor().is_cuda() != given[1].toTensor().is_cuda();
  }

  // `computed` gets the CPU form's results, unless there are `results` to deliver them to.
  void queue(const Stack& given, const Stack& results,
             const std::shared_ptr<Stack>& computed) const {
    const c10::InferenceMode without_autograd;
    Task task(name_, c10::cuda::getCurrentCUDAStream());
    task.follows_dry_run = true;
    task.is_norm = name_.starts_with("aten::linalg_vector_norm");
    Stack inputs;
    Stack outputs;
    for (size_t i = 0; i < given.size(); ++i) {
      const c10::AliasInfo* const alias = operation_.schema().arguments()[i].alias_info();
      inputs.push_back(on_backing(task, given[i], alias != nullptr && alias->isWrite()));
    }
    for (const c10::IValue& result : results) outputs.push_back(on_backing(task, result, true));
    task.run = [=, this](Accesses&) {
      const c10::InferenceMode also_without;
      Stack values = inputs;
      form_ != nullptr ? form_(values) : operation_.callBoxed(values);
      for (size_t i = 0; i < std::min(outputs.size(), values.size()); ++i)
        deliver(outputs[i], values[i]);
      if (outputs.empty()) *computed = values;
    };
    C10_CUDA_CHECK(streams().enqueue(std::move(task)));
  }

  // For results whose shapes depend on values. On a card, too, the host waits for these.
  void run_and_wait(const Stack& given, Stack& stack) const {
    trace("the host waits in " + name_);
    const auto computed = std::make_shared<Stack>();
    queue(given, {}, computed);
    c10::cuda::getCurrentCUDAStream().synchronize();
    if (computed->empty() || operation_.schema().is_mutable())
      fail(name_, " is not simulated here");
    for (const c10::IValue& value : *computed) {
      stack.push_back(value.isTensor() ? value.toTensor().to(given[0].toTensor().device()) : value);
    }
  }

  c10::OperatorHandle operation_;
  c10::SafeKernelFunction real_;
  std::string name_;
  CpuForm form_ = cpu_form_of(name_);
};

// A fallback would never be reached, since each operation has a kernel of its own for CUDA.
void override_cuda_kernels() {
  struct Silence final : c10::WarningHandler {
    void process(const c10::Warning& /*of_each_override*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  const std::set<std::string> launch_nothing{
      "aten::_local_scalar_dense", "aten::resize_", "aten::empty",          "aten::empty_strided",
      "aten::as_strided",          "aten::view",    "aten::_reshape_alias", "aten::set_"};
  static torch::Library& library =
      *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__);
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    const std::optional<c10::OperatorHandle> operation =
        c10::Dispatcher::singleton().findSchema(name);
    if (!operation || !name.name.starts_with("aten::") || launch_nothing.contains(name.name))
      continue;
    const std::string overload = c10::toString(name);
    if (!operation->hasKernelForDispatchKey(c10::DispatchKey::CUDA) && overload != "aten::copy_")
      continue;
    library.impl(overload.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                       std::make_unique<CudaOperation>(*operation)));
  }
}

// Makes each tensor an allocation. A new one is full of NaNs, and both its birth and its death are
// writes on its own stream, where the allocator may reuse it at once.
void note_allocator_event(const c10::CachingDeviceAllocator::TraceEntry& event) {
  const bool is_new = event.action_ == c10::CachingDeviceAllocator::TraceEntry::ALLOC;
  if (!is_new && event.action_ != c10::CachingDeviceAllocator::TraceEntry::FREE_COMPLETED) return;
  Task task(is_new ? "a new tensor" : "a tensor's free", static_cast<cudaStream_t>(event.stream_));
  const AllocationPtr block = is_new
                                  ? memory().add_block(event.addr_, event.size_, task.is_captured)
                                  : memory().remove_block(event.addr_);
  if (!is_new && block->is_in_graph_pool && !task.is_captured) return;
  task.is_bookkeeping = true;
  task.accesses.push_back({block, block->begin, block->end(), true});
  if (is_new && block->size <= settings().value_bytes) {
    task.run = [block](Accesses&) {
      std::memset(pointer_to(block->begin + block->to_backing),
                  settings().computes_everything() ? 0xFF : 0,
                  std::min<size_t>(block->size, 4 << 20));
    };
  }
  streams().enqueue(std::move(task));
}

[[gnu::constructor]] void install() {
  catch_faults();
  override_cuda_kernels();
  c10::cuda::CUDACachingAllocator::init(static_cast<int>(settings().gpus.size()));
  c10::cuda::CUDACachingAllocator::attachAllocatorTraceTracker(note_allocator_event);
}

}  // namespace
}  // namespace simulated_gpu
