#pragma once

#include <memory>

#include "parallel/batch.h"
#include "parallel/comm/communicator.h"
#include "runtime/data/reference_log_probs.h"

namespace braid {

// For samples that are preference pairs.
struct PairOptions {
  int64_t length_multiple = 1;                   // of a micro-batch's tokens
  const ReferenceLogProbs* reference = nullptr;  // null: zeros. It is read at each upload
};

struct BatchShape {
  int64_t global_batch;  // the largest
  int64_t micro_batch;
  int64_t sequence_length;
  Share part = {};  // the contiguous part of each global batch that these replicas split
  PairOptions pairs = {};

  // For a pass over so many samples: a larger batch than they need would be mostly padding.
  BatchShape for_samples(int64_t samples, int64_t replicas) const {
    BatchShape shape = *this;
    shape.global_batch = std::min(global_batch, round_up(samples, micro_batch * replicas));
    return shape;
  }
};

// A replica's share of a global batch, on its way to the device. It must not outlive its Collator.
class StagedBatch {
 public:
  virtual ~StagedBatch() = default;

  // On any thread, since it makes no CUDA call. Throws InputError for bad data.
  virtual void read() = 0;

  // The micro-batches are valid until the collator's next upload. Their counts are 1, so the loss
  // is a sum, unless Collator::count_labels() is called.
  virtual std::span<const Batch> upload(int64_t step) = 0;
};

// Makes samples into one data-parallel replica's micro-batches.
class Collator {
 public:
  // The sample with an id, or none for one that only fills a last batch.
  using SampleLookup = std::function<std::optional<SampleOrder::Choice>(int64_t id)>;

  // Of the last upload.
  struct Counts {
    int64_t own_labels = 0;     // unmasked, in this replica's share
    int64_t own_tokens = 0;     // that the model reads there
    int64_t global_tokens = 0;  // and in the whole global batch
  };

  virtual ~Collator() = default;

  virtual std::shared_ptr<StagedBatch> stage(Interval sample_ids) = 0;
  virtual Counts counts() const = 0;

  // Sets the last upload's counts so that the loss is a mean over `replicas` such shares, and
  // returns what it is then a mean over, tokens or pairs, as an int64 scalar on the device.
  // Collective over `ranks`, which must hold equally many ranks of each replica; no host sync.
  virtual at::Tensor count_labels(const Communicator& ranks, int64_t replicas) = 0;
};

// A sample's ranges of tokens. `samples` is null for one that only fills a batch.
struct SamplePieces {
  const Samples* samples = nullptr;
  std::vector<Interval> pieces;

  static SamplePieces of(const std::optional<SampleOrder::Choice>& sample);
};

// Starts readahead for all of `wanted`, calls `read`, and throws ChangedFile if a file has changed.
void read_checked(std::span<const SamplePieces> wanted, const std::function<void()>& read);

}  // namespace braid
