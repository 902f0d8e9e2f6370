#pragma once

#include "runtime/data/config.h"
#include "runtime/data/packs.h"

namespace braid {

struct Cutting {
  int64_t sequence_length;
  Packing packing = Packing::stream;
  bool isolates_documents = false;
};

// One sample. A caller keeps it from one read to the next, to spare the allocations.
struct Sample {
  std::vector<int64_t> tokens;  // sequence_length of each
  std::vector<int64_t> labels;
  std::vector<int64_t> starts;  // where attention and positions restart, the first being 0
};

// A range of a corpus, cut into samples of sequence_length + 1 tokens: the inputs are all but the
// last, and the labels all but the first. A stream's are windows, of which neighbours share a
// token. A pack is padded. Any thread may read.
class Samples {
 public:
  // Throws InputError if a document that must stay whole is too long.
  Samples(const Corpus& corpus, Interval tokens, Cutting cutting);

  const Corpus& corpus() const { return *corpus_; }
  const Cutting& cutting() const { return cutting_; }
  int64_t token_count() const { return tokens_.size() - (packs_ ? packs_->left_out().tokens : 0); }
  int64_t count() const;

  // What to tell the user, if some records fit no sample.
  std::optional<std::string> left_out() const;

  // If not, every label of every sample counts.
  bool may_mask() const { return packs_ || cutting_.isolates_documents || corpus_->has_mask(); }

  // The ranges of the corpus that make up a sample.
  std::vector<Interval> pieces_of(int64_t index) const;

  void read(std::span<const Interval> pieces, Sample& sample) const;

 private:
  std::vector<int64_t> starts_in(std::span<const Interval> pieces) const;

  const Corpus* corpus_;
  Interval tokens_;
  Cutting cutting_;
  std::optional<Packs> packs_;
};

}  // namespace braid
