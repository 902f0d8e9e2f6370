#pragma once

#include <deque>

#include "runtime/data/collator.h"
#include "utils/task_thread.h"

namespace braid {

// A step's samples.
struct GlobalBatch {
  Interval sample_ids;
  int64_t number = 0;  // as data.skip_steps counts
};

// The data loader: brings one data-parallel replica's share of each global batch to the device,
// through the Collator for its kind of samples. A thread prefetches the next few.
class BatchLoader {
 public:
  // Yields the batches in turn, and then none.
  using Sampler = std::function<std::optional<GlobalBatch>()>;

  // Masks the samples whose ids are from `end` on. The order's samples must outlive the loader.
  BatchLoader(const SampleOrder& order, Sampler sampler, BatchShape shape, Share replica,
              at::Device device, int64_t end = INT64_MAX);

  // Loads `sample_range` in equal batches.
  BatchLoader(const SampleOrder& order, Interval sample_range, BatchShape shape, Share replica,
              at::Device device);

  // The next step's micro-batches, valid until the next call. Throws InputError for bad data.
  // token_count is 1, so the loss is a sum, unless count_labels() is called.
  std::span<const Batch> next(int64_t step);

  // What next() last returned.
  std::span<const Batch> batches() const { return batches_; }

  // Bad data in a prefetched batch.
  struct LoadError {
    std::string message;
    std::optional<int64_t> batch_number;  // unless a file has changed
  };

  // Waits for the next few batches, to find an error in time for all ranks to stop before it.
  const std::optional<LoadError>& look_ahead();

  // These three are the last batch's. See Collator::Counts.
  int64_t own_labels() const { return collator_->counts().own_labels; }
  int64_t global_tokens() const { return collator_->counts().global_tokens; }
  double own_load() const;  // this replica's tokens over an even share

  // Makes the loss the mean over the global batch, which must be full, or over its part if that
  // trains `is_local`. Collective over `ranks`, which must hold equally many ranks of each replica;
  // no host sync. The data group would do, but there the all-reduce would queue behind the weights'
  // all-gathers.
  void count_labels(const Communicator& ranks, bool is_local = false);

  // What count_labels() made it a mean over, tokens or pairs, as an int64 scalar on the device.
  const at::Tensor& counted_labels() const { return counted_labels_; }

 private:
  struct PendingBatch {
    int64_t number;
    std::future<std::shared_ptr<StagedBatch>> staged;
  };

  void read_ahead();
  void collect(size_t count);

  std::unique_ptr<Collator> collator_;
  int64_t replicas_;  // in a part
  int64_t parts_;
  Sampler sampler_;
  std::span<const Batch> batches_;
  at::Tensor counted_labels_;
  std::deque<std::shared_ptr<StagedBatch>> ready_;
  std::optional<LoadError> error_;  // in the batch after those
  std::deque<PendingBatch> pending_;
  TaskThread reader_;  // last, so that it is joined first
};

}  // namespace braid
