#pragma once

#include <optional>

#include "runtime/data/config.h"
#include "runtime/data/corpus.h"
#include "utils/integers.h"

namespace braid {

// Where `index` goes in the permutation of [0, count) that `key` picks. It takes no memory.
int64_t permuted(int64_t index, int64_t count, uint64_t key);

// An endless sequence of samples from a range of the corpus. The range is cut into windows of
// sequence_length + 1 tokens, of which neighbours share one, and each epoch visits each window
// once. Which window a sample is depends only on its number and the key, so every layout sees the
// same.
class Samples {
 public:
  // Without a key, the windows come in order.
  Samples(const Corpus& corpus, Interval tokens, int64_t sequence_length,
          std::optional<uint64_t> shuffle_key);

  int64_t token_count() const { return tokens_.size(); }
  int64_t sequence_length() const { return sequence_length_; }
  int64_t per_epoch() const { return std::max<int64_t>(tokens_.size() - 1, 0) / sequence_length_; }

  // Fills sequence_length tokens, and as many labels: the tokens that follow them.
  void read(int64_t sample, std::span<int64_t> tokens, std::span<int64_t> labels) const;

 private:
  const Corpus* corpus_;
  Interval tokens_;
  int64_t sequence_length_;
  std::optional<uint64_t> shuffle_key_;
};

struct SplitSamples {
  Samples training;
  std::optional<Samples> validation;
};

// Cuts the corpus before any shuffling. Throws InputError if a part is too short for one sample.
SplitSamples split_corpus(const Corpus& corpus, const DataConfig& config, uint64_t seed);

}  // namespace braid
