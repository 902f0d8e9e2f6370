#pragma once

#include "runtime/data/corpus.h"

namespace braid {

// The documents of a range, packed whole into samples. The range is cut into blocks of a few dozen
// samples' length, and each document of a block goes into the first of the block's packs that has
// room. So one pass over the lengths counts the packs, and only that count is kept for each block.
class SequencePacker {
 public:
  // A pack has room for `capacity` tokens. Throws InputError if a document is longer, unless it is
  // one of some raw conversations, which the user has had no step to sort out.
  SequencePacker(const Corpus& corpus, Interval tokens, int64_t capacity);

  int64_t count() const { return ends_.empty() ? 0 : ends_.back(); }

  // Of the documents that are too long.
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
  std::vector<int64_t> ends_;  // by block: the packs up to its end
};

}  // namespace braid
