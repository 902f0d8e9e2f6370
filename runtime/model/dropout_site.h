#pragma once

#include <c10/core/GradMode.h>

#include "kernels/dropout.h"
#include "parallel/batch.h"
#include "parallel/tensor/sequence_parallel_region.h"
#include "utils/hash.h"

namespace braid {

// One dropout on the residual stream. Its name seeds its masks.
class DropoutSite {
 public:
  DropoutSite(double rate, const std::string& name, const LayerContext& context)
      : rate_(rate), key_(named_key(context.seed, name + ".dropout")), region_(context) {}

  // Call in forward: with gradients off, nothing is dropped.
  Dropout mask(const Batch& batch) const {
    if (rate_ == 0 || !c10::GradMode::is_enabled()) return {};
    if (!region_.is_split())
      return {rate_, key_, batch.step, batch.sample_ids, batch.sample_positions};
    // Under sequence parallelism each token is a row, with the id of its sample.
    return {rate_, key_, batch.step,
            region_.local_tokens(batch.sample_ids.unsqueeze(1).expand_as(batch.sample_positions)),
            region_.local_tokens(batch.sample_positions).unsqueeze(1)};
  }

 private:
  double rate_;
  uint64_t key_;
  SequenceParallelRegion region_;
};

}  // namespace braid
