#include "runtime/data/pair_index.h"

namespace braid {

PairIndex::PairIndex(const Corpus& corpus, Interval tokens, int64_t max_tokens) {
  std::vector<int64_t> starts = corpus.document_starts(tokens);
  starts.push_back(tokens.end);
  const auto is_too_short = [](int64_t begin, int64_t end) { return end - begin < 2; };
  if (starts.size() % 2 == 0 || std::ranges::adjacent_find(starts, is_too_short) != starts.end()) {
    throw InputError(corpus.subject(),
                     " has a preference pair that lacks an answer. Copy or prepare the data again");
  }
  for (size_t i = 2; i < starts.size(); i += 2) {
    const int64_t longer = std::max(starts[i - 1] - starts[i - 2], starts[i] - starts[i - 1]);
    longest_document_ = std::max(longest_document_, longer);
    too_long_ += longer > max_tokens ? 1 : 0;
    if (longer > max_tokens) continue;
    bounds_.push_back({starts[i - 2], starts[i - 1], starts[i]});
    token_count_ += starts[i] - starts[i - 2];
  }
}

std::vector<Interval> PairIndex::documents_of(int64_t pair) const {
  const auto [begin, middle, end] = bounds_.at(pair);
  return {{begin, middle}, {middle, end}};
}

}  // namespace braid
