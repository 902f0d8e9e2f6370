#include "runtime/data/samples.h"

namespace braid {
namespace {

// Merges a run of one-token documents, as from end-of-text padding. They have no labels, and varlen
// attention's backward takes GPU scratch memory for each.
void join_lone_tokens(std::vector<int64_t>& starts, int64_t length) {
  size_t kept = 1;
  int64_t previous = 0;
  for (size_t i = 1; i < starts.size(); ++i) {
    const int64_t start = starts[i];
    const int64_t end = i + 1 < starts.size() ? starts[i + 1] : length + 1;
    if (end - previous > 2) starts[kept++] = start;
    previous = start;
  }
  starts.resize(kept);
}

}  // namespace

Samples::Samples(const Corpus& corpus, Interval tokens, SampleOptions options)
    : corpus_(&corpus), tokens_(tokens), options_(options) {
  if (corpus.has_preference_pairs()) {
    pairs_.emplace(corpus, tokens, options.sequence_length + 1);
  } else if (options.packing == Packing::whole) {
    packer_.emplace(corpus, tokens, options.sequence_length + 1);
  }
}

int64_t Samples::token_count() const {
  if (pairs_) return pairs_->token_count();
  return tokens_.size() - (packer_ ? packer_->dropped().tokens : 0);
}

int64_t Samples::count() const {
  if (pairs_) return pairs_->count();
  if (packer_) return packer_->count();
  return std::max<int64_t>(tokens_.size() - 1, 0) / options_.sequence_length;
}

std::optional<std::string> Samples::dropped() const {
  if (pairs_ && pairs_->too_long() > 0) {
    return concat(corpus_->subject(), " has ", counted(pairs_->too_long(), "pair"), " of ",
                  with_commas(pairs_->too_long() + pairs_->count()),
                  " whose prompt and an answer have more than data.sequence_length (",
                  options_.sequence_length,
                  ") + 1 tokens, and a pair is left out and never cut. The longest has ",
                  with_commas(pairs_->longest_document()));
  }
  if (!packer_ || packer_->dropped().documents == 0) return {};
  const SequencePacker::Dropped& lost = packer_->dropped();
  return concat(corpus_->subject(), " has ", counted(lost.documents, "record"),
                " of more than data.sequence_length (", options_.sequence_length,
                ") + 1 tokens, which ", lost.documents == 1 ? "is" : "are",
                " left out: ", with_commas(lost.tokens), " of ", counted(tokens_.size(), "token"),
                ". The longest has ", with_commas(lost.longest.size()));
}

std::vector<Interval> Samples::pieces_of(int64_t index) const {
  if (pairs_) return pairs_->documents_of(index);
  if (packer_) return packer_->documents_of(index);
  const int64_t begin = tokens_.begin + index * options_.sequence_length;
  return {{begin, begin + options_.sequence_length + 1}};
}

void Samples::read(std::span<const Interval> pieces, Sample& sample) const {
  auto& [tokens, labels, starts] = sample;
  const int64_t length = options_.sequence_length;
  tokens.assign(length + 1, 0);
  labels.assign(length + 1, kMaskedLabel);
  int64_t filled = 0;
  for (const Interval piece : pieces) {
    const std::span text = std::span(tokens).subspan(filled, piece.size());
    corpus_->read(piece.begin, text);
    std::ranges::copy(text, labels.begin() + filled);
    corpus_->mask(piece.begin, std::span(labels).subspan(filled, piece.size()));
    filled += piece.size();
  }
  starts = options_.isolates_documents ? starts_in(pieces) : std::vector<int64_t>{0};
  // A document's first token has no context to be predicted from.
  for (const int64_t start : starts) labels[start] = kMaskedLabel;
  if (starts.back() == length) starts.pop_back();
  join_lone_tokens(starts, length);
  tokens.pop_back();
  labels.erase(labels.begin());
}

std::vector<int64_t> Samples::starts_in(std::span<const Interval> pieces) const {
  std::vector<int64_t> starts{0};
  if (packer_) {  // its padding is a document too
    for (const Interval piece : pieces) starts.push_back(starts.back() + piece.size());
    if (starts.back() > options_.sequence_length) starts.pop_back();
    return starts;
  }
  const Interval window = pieces.front();
  for (const int64_t start : corpus_->document_starts({window.begin + 1, window.end}))
    starts.push_back(start - window.begin);
  return starts;
}

}  // namespace braid
