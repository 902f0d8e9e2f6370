#pragma once

#include "runtime/data/collator.h"

namespace braid {

// Packs each micro-batch's preference pairs into one row, as isolated documents, and pads only its
// end. Pairs are dealt out by length, so that replicas and micro-batches get about equally many
// tokens; the loss is a sum over pairs, so that changes no result.
class PairCollator final : public Collator {
 public:
  PairCollator(SampleLookup lookup, BatchShape shape, Share replica, at::Device device)
      : lookup_(std::move(lookup)), shape_(shape), replica_(replica), device_(device) {}

  std::shared_ptr<StagedBatch> stage(Interval sample_ids) override;
  Counts counts() const override { return counts_; }
  at::Tensor count_labels(const Communicator& ranks, int64_t replicas) override;

  // The sample ids of the last upload's pairs, in the micro-batches' order.
  const std::vector<int64_t>& own_ids() const { return own_ids_; }

 private:
  class Staged;

  SampleLookup lookup_;
  BatchShape shape_;
  Share replica_;
  at::Device device_;

  // Of the last upload.
  Counts counts_;
  std::vector<int64_t> own_ids_;
  at::Tensor own_counts_;  // int64 [3]: labels, chosen labels, pairs
  at::Tensor divisors_;    // float [3]: what the micro-batches take those to be
  std::vector<Batch> batches_;
};

// A micro-batch's length, for at least that many tokens. On a GPU, where GEMMs are autotuned for
// each shape, there are eight lengths between one power of two and the next.
int64_t padded_length(int64_t tokens, int64_t multiple, bool on_gpu);

}  // namespace braid
