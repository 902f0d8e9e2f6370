#pragma once

#include "runtime/serve/batcher.h"
#include "runtime/serve/module_call.h"

namespace braid {

// Dynamic batching for any module: many threads call it with a row each. Inputs are stacked on a
// new first axis, and each caller gets its output row. Rows that cannot be stacked run alone.
class BatchedModule {
 public:
  // For a module whose weights are not float, let `mode` autocast to their dtype.
  BatchedModule(ModuleFunction module, BatchLimits limits, CallMode mode = {});

  // Throws QueueFull.
  std::future<at::Tensor> call(NamedTensors row);

  // The calls that wait or run.
  size_t size() const { return batcher_.size(); }

 private:
  Batcher<NamedTensors, at::Tensor> batcher_;
};

}  // namespace braid
