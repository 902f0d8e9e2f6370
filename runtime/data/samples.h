#pragma once

#include "runtime/config/data_config.h"
#include "runtime/data/pair_index.h"
#include "runtime/data/sequence_packer.h"

namespace braid {

struct SampleOptions {
  int64_t sequence_length;
  Packing packing = Packing::stream;
  bool isolates_documents = false;
};

// Callers reuse one across reads, to avoid allocations.
struct Sample {
  std::vector<int64_t> tokens;  // sequence_length of each
  std::vector<int64_t> labels;
  std::vector<int64_t> starts;  // where attention and positions restart, the first being 0
};

// A dataset like Megatron's GPTDataset: a corpus range cut into samples of sequence_length + 1
// tokens, with labels shifted by one. `stream` samples are windows that overlap by a token, and
// `whole` ones are padded packs. In a corpus of preference pairs a sample is a pair, whose two
// pieces a PairCollator reads. Reads are thread-safe.
class Samples {
 public:
  // Throws InputError if a document that must stay whole is too long.
  Samples(const Corpus& corpus, Interval tokens, SampleOptions options);

  const Corpus& corpus() const { return *corpus_; }
  const SampleOptions& options() const { return options_; }
  int64_t token_count() const;
  int64_t count() const;

  // A notice for the user, if some records were too long.
  std::optional<std::string> dropped() const;

  // If false, no label is ever masked.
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
  std::optional<PairIndex> pairs_;
};

}  // namespace braid
