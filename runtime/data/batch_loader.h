#pragma once

#include <deque>

#include "parallel/batch.h"
#include "parallel/comm/communicator.h"
#include "runtime/data/sample_order.h"
#include "utils/task_thread.h"

namespace braid {

struct BatchShape {
  int64_t global_batch;
  int64_t micro_batch;
  int64_t sequence_length;
  Share island = {};  // takes that run of each global batch, whatever its layout
};

// Brings one data replica's share of each global batch to the device, always at the same
// addresses. A thread reads the next few into pinned memory meanwhile. Each run of micro_batch *
// replicas samples is dealt to the island's replicas in order, as in Megatron.
class BatchLoader {
 public:
  // The batches take the `places` of the order in turn, and what lies past their end is masked.
  // Those that would begin at one of the ascending `skipped` places are left out. The order's
  // samples must outlive it.
  BatchLoader(SampleOrder order, Interval places, BatchShape shape, Share replica,
              at::Device device, std::vector<int64_t> skipped = {});

  // The next one, which is valid until the one after. Throws InputError for what is wrong in the
  // data. Its token_count is 1, so that its loss is a sum, unless count_labels() is called.
  std::span<const Batch> next(int64_t step);

  // What is wrong with a batch that is still to come.
  struct LoadError {
    std::string message;
    std::optional<int64_t> sample_id;  // the batch's first, unless a file has changed
  };

  // Waits for the next few batches, and so finds a fault in time for all ranks to stop before it.
  const std::optional<LoadError>& look_ahead();

  // Those that count, in this replica's share of the last batch.
  int64_t own_labels() const { return own_labels_; }

  // Makes the last batch's loss the mean over the global batch, which must be a full one, or over
  // the island's part if that trains `by_itself`. All `ranks` that share the loss must call, and
  // each replica must have as many among them. It does not wait for a GPU. The data group would do,
  // but there the sum would queue behind the weights' all-gathers.
  void count_labels(const Communicator& ranks, bool by_itself = false);

  // What that counted, as an int64 scalar on the device.
  const at::Tensor& counted_labels() const { return counted_labels_; }

 private:
  // Where things lie in the flat buffer: planes of [rows, length], and then the rest.
  struct BufferLayout {
    int64_t rows;
    int64_t length;
    bool isolates;  // and so has a plane of positions

    static int64_t tokens() { return 0; }
    int64_t labels() const { return rows * length; }
    int64_t positions() const { return 2 * rows * length; }
    int64_t sample_ids() const { return (isolates ? 3 : 2) * rows * length; }
    int64_t step() const { return sample_ids() + rows; }
    int64_t label_count() const { return step() + 1; }
    int64_t size() const { return label_count() + 1; }
  };

  struct StagedBatch {
    at::Tensor flat;
    at::Tensor cu_seqlens;
    std::vector<int64_t> documents;  // by micro-batch
    int64_t labels = 0;
  };

  // By row: the samples that it is from, or null for a masked one, and their ranges of tokens.
  using Rows = std::vector<std::pair<const Samples*, std::vector<Interval>>>;

  struct PendingBatch {
    int64_t first;
    std::future<StagedBatch> staged;
  };

  void read_ahead();
  void collect(size_t count);
  void fill(StagedBatch& staged, int64_t first) const;
  void copy_rows(const Rows& wanted, StagedBatch& staged) const;

  SampleOrder order_;
  BatchShape shape_;
  Share replica_;
  BufferLayout layout_;
  bool may_mask_;
  std::vector<int64_t> skipped_;
  int64_t end_;
  int64_t unread_;  // the first place that has not been given to the thread
  int64_t own_labels_ = 0;
  at::Tensor flat_;  // all that is int64, so that one copy brings it
  at::Tensor
      cu_seqlens_;  // a row of Batch::documents for each micro-batch; empty unless it isolates
  at::Tensor counted_labels_;
  at::Tensor token_count_;  // the same as a float, and at least 1
  std::vector<Batch> batches_;
  std::deque<StagedBatch> ready_;
  std::optional<LoadError> error_;  // of the batch after those
  std::deque<PendingBatch> pending_;
  TaskThread reader_;  // last, so that it ends before what it uses
};

}  // namespace braid
