#include "runtime/serve/batched_module.h"

#include <ATen/ops/stack.h>

namespace braid {
namespace {

using RowCalls = std::vector<Batcher<NamedTensors, at::Tensor>::Call*>;

NamedTensors stack_rows(const RowCalls& batch) {
  const NamedTensors& first = batch.front()->request;
  std::map<std::string, std::vector<at::Tensor>> rows;
  for (const auto* const call : batch) {
    for (const auto& [name, row] : call->request) {
      // Stacking would change one caller's dtype to suit another's.
      require(first.contains(name) && first.at(name).dtype() == row.dtype(), "the inputs differ");
      rows[name].push_back(row);
    }
  }
  NamedTensors stacked;
  for (const auto& [name, parts] : rows) {
    require(parts.size() == batch.size(), "the inputs differ");
    stacked[name] = at::stack(parts);
  }
  return stacked;
}

void scatter_rows(const at::Tensor& output, const RowCalls& batch) {
  require(output.dim() > 0 && output.size(0) == std::ssize(batch),
          "the module must give a row for each of its ", batch.size(), ", and gave ",
          output.sizes());
  // Copies, or a caller that kept its row would hold the memory of all.
  for (int64_t i = 0; i < output.size(0); ++i) batch[i]->result = output[i].clone();
}

}  // namespace

BatchedModule::BatchedModule(ModuleFunction module, BatchLimits limits, CallMode mode)
    : batcher_(std::move(limits), [mode, forward = std::move(module)](const RowCalls& batch) {
        scatter_rows(call_module(forward, stack_rows(batch), mode), batch);
      }) {}

std::future<at::Tensor> BatchedModule::call(NamedTensors row) {
  return std::move(batcher_.submit({std::move(row)}).front());
}

}  // namespace braid
