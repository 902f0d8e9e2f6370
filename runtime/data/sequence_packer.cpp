#include "runtime/data/sequence_packer.h"

#include <algorithm>

namespace braid {
namespace {

// A block wastes about half a pack at its end, and is repacked for each sample read from it.
// Changing this changes the samples of every run that packs.
constexpr int64_t kPacksInABlock = 32;

void count_too_long(const std::vector<int64_t>& bounds, int64_t capacity,
                    SequencePacker::Dropped& dropped) {
  for (size_t i = 1; i < bounds.size(); ++i) {
    const Interval document{bounds[i - 1], bounds[i]};
    if (document.size() <= capacity) continue;
    ++dropped.documents;
    dropped.tokens += document.size();
    if (document.size() > dropped.longest.size()) dropped.longest = document;
  }
}

// Calls place(document, pack) for each document that fits, and returns the pack count.
template <class Place>
int64_t pack_first_fit(const std::vector<int64_t>& bounds, int64_t capacity, const Place& place) {
  std::vector<int64_t> room;
  int64_t shortest = capacity;
  for (size_t i = 1; i < bounds.size(); ++i)
    shortest = std::min(shortest, bounds[i] - bounds[i - 1]);
  int64_t first_open = 0;
  for (size_t i = 1; i < bounds.size(); ++i) {
    const Interval document{bounds[i - 1], bounds[i]};
    if (document.size() > capacity) continue;
    int64_t pack = first_open;
    while (pack < std::ssize(room) && room[pack] < document.size()) ++pack;
    if (pack == std::ssize(room)) room.push_back(capacity);
    room[pack] -= document.size();
    place(document, pack);
    while (first_open < std::ssize(room) && room[first_open] < shortest) ++first_open;
  }
  return std::ssize(room);
}

}  // namespace

SequencePacker::SequencePacker(const Corpus& corpus, Interval tokens, int64_t capacity)
    : corpus_(&corpus),
      tokens_(tokens),
      capacity_(capacity),
      block_tokens_(kPacksInABlock * capacity) {
  for (int64_t block = 0; block * block_tokens_ < tokens.size(); ++block) {
    const std::vector<int64_t> bounds = bounds_in(block);
    count_too_long(bounds, capacity, dropped_);
    ends_.push_back(count() + pack_first_fit(bounds, capacity, [](Interval, int64_t) {}));
  }
  const bool may_drop = !corpus.raw_files().empty() && corpus.has_mask() && count() > 0;
  if (dropped_.documents > 0 && !may_drop) throw too_long();
}

std::vector<Interval> SequencePacker::documents_of(int64_t pack) const {
  const int64_t block = std::ranges::upper_bound(ends_, pack) - ends_.begin();
  const int64_t wanted = pack - (block == 0 ? 0 : ends_[block - 1]);
  std::vector<Interval> documents;
  pack_first_fit(bounds_in(block), capacity_, [&](Interval document, int64_t its_pack) {
    if (its_pack == wanted) documents.push_back(document);
  });
  return documents;
}

std::vector<int64_t> SequencePacker::bounds_in(int64_t block) const {
  const int64_t begin = tokens_.begin + block * block_tokens_;
  const int64_t end = std::min(begin + block_tokens_, tokens_.end);
  const int64_t horizon = std::min(end + capacity_, tokens_.end);
  std::vector<int64_t> bounds = corpus_->document_starts({begin, horizon});
  if (block == 0 && (bounds.empty() || bounds.front() != begin))
    bounds.insert(bounds.begin(), begin);
  const auto beyond = std::ranges::lower_bound(bounds, end);
  if (beyond != bounds.end()) {
    bounds.erase(beyond + 1, bounds.end());
  } else if (!bounds.empty()) {
    bounds.push_back(std::min(corpus_->next_document_start(horizon), tokens_.end));
  }
  return bounds;
}

// Names the longest document, so that one fix is enough.
InputError SequencePacker::too_long() const {
  const auto [file, offset] = corpus_->locate(dropped_.longest.begin);
  const std::string remedy =
      concat(", from token ", offset, " of '", file->data().path,
             "'. Drop them with prepare_data.py --max-length ", capacity_ - 1, ", raise");
  return InputError(corpus_->subject(), " has records that are longer than data.sequence_length (",
                    capacity_ - 1, "), and data.packing=whole never cuts one. The longest has ",
                    dropped_.longest.size(), " tokens",
                    corpus_->raw_files().empty() ? remedy : ". Raise",
                    " data.sequence_length, or set data.packing=stream");
}

}  // namespace braid
