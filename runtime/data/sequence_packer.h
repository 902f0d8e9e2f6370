#pragma once

#include "runtime/data/corpus.h"

namespace braid {

// Sequence packing: first-fit bin packing of whole documents into samples, within blocks of a few
// dozen samples' length. One pass over the lengths counts the packs, and only each block's count is
// stored.
class SequencePacker {
 public:
  // A pack holds `capacity` tokens. A longer document throws InputError, but is dropped from raw
  // conversations, which the user has had no chance to filter.
  SequencePacker(const Corpus& corpus, Interval tokens, int64_t capacity);

  int64_t count() const { return ends_.empty() ? 0 : ends_.back(); }

  // The documents that are too long.
  struct Dropped {
    int64_t documents = 0;
    int64_t tokens = 0;
    Interval longest;
  };
  const Dropped& dropped() const { return dropped_; }

  // In the corpus's order.
  std::vector<Interval> documents_of(int64_t pack) const;

 private:
  // The start of each document that begins in the block, and then the end of the last.
  std::vector<int64_t> bounds_in(int64_t block) const;
  InputError too_long() const;

  const Corpus* corpus_;
  Interval tokens_;
  int64_t capacity_;
  int64_t block_tokens_;
  Dropped dropped_;
  std::vector<int64_t> ends_;  // the cumulative pack count, by block
};

}  // namespace braid
