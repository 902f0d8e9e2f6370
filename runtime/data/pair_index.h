#pragma once

#include <array>

#include "runtime/data/corpus.h"

namespace braid {

// The preference pairs in a range of a corpus, whose documents are each a prompt and an answer: the
// chosen, and then the rejected. It reads only their lengths.
class PairIndex {
 public:
  // Leaves out the pairs with a document of more than `max_tokens`. Throws InputError.
  PairIndex(const Corpus& corpus, Interval tokens, int64_t max_tokens);

  int64_t count() const { return std::ssize(bounds_); }
  int64_t token_count() const { return token_count_; }
  int64_t too_long() const { return too_long_; }
  int64_t longest_document() const { return longest_document_; }

  std::vector<Interval> documents_of(int64_t pair) const;

 private:
  std::vector<std::array<int64_t, 3>> bounds_;
  int64_t token_count_ = 0;
  int64_t too_long_ = 0;
  int64_t longest_document_ = 0;
};

}  // namespace braid
