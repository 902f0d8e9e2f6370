#pragma once

#include <span>

#include "parallel/batch.h"
#include "parallel/topology.h"
#include "runtime/data/samples.h"

namespace braid {

struct BatchShape {
  int64_t global_batch;
  int64_t micro_batch;
  int64_t sequence_length;
};

// Brings one data replica's share of a global batch to the device, always at the same addresses.
// Each run of micro_batch * replicas samples is dealt to the replicas in order, as in Megatron.
class BatchLoader {
 public:
  BatchLoader(BatchShape shape, Share replica, at::Device device);

  // The global batch of `step`, which starts at sample `first`. It is valid until the next load.
  std::span<const Batch> training_batch(const Samples& samples, int64_t first, int64_t step);

  // Global batch number `index`, from 0, of a pass over the first `total` samples. The pass's
  // losses add up to their mean. Places past its end are masked.
  std::span<const Batch> evaluation_batch(const Samples& samples, int64_t index, int64_t total);

 private:
  void load(const Samples& samples, Interval wanted, int64_t counted_samples, int64_t step);

  BatchShape shape_;
  Share replica_;
  at::Tensor flat_;  // tokens, labels, sample ids and the step, so that one copy brings all
  at::Tensor token_count_;
  std::vector<Batch> batches_;
};

}  // namespace braid
