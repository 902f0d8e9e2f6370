#include "runtime/serve/recorded_module.h"

#include <ATen/ops/zeros.h>

#include "utils/autograd.h"
#include "utils/error.h"

namespace braid {

RecordedModule::Call RecordedModule::call(const NamedTensors& inputs, CallMode mode) {
  NamedTensors leaves;
  for (const auto& [name, input] : inputs)
    leaves[name] = input.detach().requires_grad_(mode.gradients && input.is_floating_point());
  const at::Tensor output = call_module(module_, leaves, mode);
  const std::scoped_lock lock(mutex_);
  const CallId id{++calls_};
  if (mode.gradients) records_[id] = {leaves, output};
  return {id, output};
}

NamedTensors RecordedModule::backward(CallId id, const at::Tensor& output_gradient) const {
  const Record record = record_of(id);
  require(output_gradient.sizes() == record.output.sizes(), "the output is ", record.output.sizes(),
          ", and its gradient is ", output_gradient.sizes());
  std::vector<std::string> names;
  std::vector<at::Tensor> leaves;
  for (const auto& [name, input] : record.inputs) {
    if (!input.requires_grad()) continue;
    names.push_back(name);
    leaves.push_back(input);
  }
  const std::vector<at::Tensor> found =
      gradients_of(leaves, record.output, output_gradient.detach().to(record.output));
  NamedTensors gradients;
  for (size_t i = 0; i < names.size(); ++i) {
    // Copies, since autograd may hand one tensor to several inputs.
    gradients[names[i]] = at::zeros(leaves[i].sizes(), at::kFloat);
    if (found[i].defined()) gradients[names[i]].copy_(found[i]);
  }
  return gradients;
}

void RecordedModule::forget(CallId id) {
  const std::scoped_lock lock(mutex_);
  records_.erase(id);
}

RecordedModule::Record RecordedModule::record_of(CallId id) const {
  const std::scoped_lock lock(mutex_);
  const auto record = records_.find(id);
  require(record != records_.end(), "call ", static_cast<uint64_t>(id),
          " is not kept: it was made without gradients, or has been forgotten");
  return record->second;
}

}  // namespace braid
