#pragma once

#include "runtime/data/datasets.h"
#include "runtime/data/reference_log_probs.h"
#include "tests/runtime/data/data_files.h"

namespace braid::test {

// Random preference pairs in prepared files, in order, with made-up reference log-probabilities.
class PreferencePairs {
 public:
  // A sequence has from `shortest` to sequence_length + 1 tokens.
  PreferencePairs(int64_t count, int64_t vocab, int64_t sequence_length, int64_t shortest = 2);

  const SampleOrder& order() const { return data_->training(); }
  const ReferenceLogProbs& reference() const { return reference_; }

  // Chosen and rejected in turn.
  const Documents& sequences() const { return sequences_; }
  int64_t prompt_length(int64_t pair) const { return prompt_lengths_.at(pair); }

 private:
  void write(int64_t vocab) const;

  DataFiles files_;
  Documents sequences_;
  Tokens prompt_lengths_;
  std::unique_ptr<Datasets> data_;
  ReferenceLogProbs reference_;
};

}  // namespace braid::test
