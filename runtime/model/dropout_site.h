#pragma once

#include <c10/core/GradMode.h>

#include "kernels/dropout.h"
#include "parallel/batch.h"
#include "parallel/tensor/sequence_parallel_region.h"
#include "utils/hash.h"

namespace braid {

// A place in the residual stream that has dropout. Its name gives it masks of its own.
class DropoutSite {
 public:
  DropoutSite(double rate, const std::string& name, const LayerContext& context)
      : rate_(rate), key_(named_key(context.seed, name + ".dropout")), region_(context) {}

  // Call in forward: with gradients off, nothing is dropped.
  Dropout mask(const Batch& batch) const {
    if (rate_ == 0 || !c10::GradMode::is_enabled()) return {};
    if (!region_.is_split())
      return {rate_, key_, batch.step, batch.sample_ids, batch.sample_positions};
    // Each token stands as a sample of its own, with the id of the one that it is from.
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
