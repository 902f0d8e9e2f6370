#pragma once

#include "runtime/config/data_config.h"
#include "runtime/data/sequence_packer.h"

namespace braid {

struct SampleOptions {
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
  Samples(const Corpus& corpus, Interval tokens, SampleOptions options);

  const Corpus& corpus() const { return *corpus_; }
  const SampleOptions& options() const { return options_; }
  int64_t token_count() const { return tokens_.size() - (packer_ ? packer_->dropped().tokens : 0); }
  int64_t count() const;

  // What to tell the user, if some records fit no sample.
  std::optional<std::string> dropped() const;

  // If not, every label of every sample counts.
  bool may_mask() const { return packer_ || options_.isolates_documents || corpus_->has_mask(); }

  // The ranges of the corpus that make up a sample.
  std::vector<Interval> pieces_of(int64_t index) const;

  void read(std::span<const Interval> pieces, Sample& sample) const;

 private:
  std::vector<int64_t> starts_in(std::span<const Interval> pieces) const;

  const Corpus* corpus_;
  Interval tokens_;
  SampleOptions options_;
  std::optional<SequencePacker> packer_;
};

}  // namespace braid
