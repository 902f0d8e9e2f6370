#include "parallel/averaging/part_container.h"

#include <cmath>

namespace braid {
namespace {

// Ranges within the concatenated tensors. The last peer with a fraction ends exactly at `total`,
// since its running sum is the whole sum.
std::vector<Interval> ranges_of_peers(std::span<const double> fractions, int64_t total) {
  const double sum = std::accumulate(fractions.begin(), fractions.end(), 0.0);
  require(std::isfinite(sum) && sum > 0 && std::ranges::min(fractions) >= 0,
          "the peers' fractions must be finite and not negative, and one must be above 0");
  std::vector<Interval> ranges;
  ranges.reserve(fractions.size());
  double so_far = 0;
  for (const double fraction : fractions) {
    so_far += fraction;
    ranges.push_back({ranges.empty() ? 0 : ranges.back().end,
                      static_cast<int64_t>(so_far / sum * static_cast<double>(total))});
  }
  return ranges;
}

// An empty part overlaps nobody, and must still not go to a peer without a fraction.
size_t peer_for(Interval part, std::span<const Interval> ranges,
                std::span<const double> fractions) {
  std::optional<size_t> best;
  const auto overlap = [&](size_t peer) { return ranges[peer].intersect(part).size(); };
  for (size_t peer = 0; peer < ranges.size(); ++peer) {
    if (fractions[peer] > 0 && (!best || overlap(peer) > overlap(*best))) best = peer;
  }
  return best.value_or(0);
}

}  // namespace

TensorPartContainer::TensorPartContainer(std::vector<at::Tensor> outputs,
                                         std::span<const double> fractions, int64_t values_per_part)
    : outputs_(std::move(outputs)),
      parts_(fractions.size()),
      results_(fractions.size()),
      parts_missing_(outputs_.size()) {
  require(values_per_part > 0, "a part must have room for a value");
  int64_t total = 0;
  for (const at::Tensor& tensor : outputs_) total += tensor.numel();
  const std::vector<Interval> ranges = ranges_of_peers(fractions, total);

  int64_t start = 0;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const int64_t size = outputs_[i].numel();
    for (int64_t begin = 0; begin == 0 || begin < size; begin += values_per_part) {
      const int64_t end = begin + std::min(values_per_part, size - begin);
      parts_[peer_for({start + begin, start + end}, ranges, fractions)].push_back(
          {i, {begin, end}});
      ++parts_missing_[i];
    }
    start += size;
  }
}

void TensorPartContainer::put_result(int peer, size_t index, const at::Tensor& result) {
  require(index == results_.at(peer) && index < parts_[peer].size(), "peer ", peer, " has ",
          parts_[peer].size(), " parts, and its next is ", results_[peer], ", not ", index);
  const TensorPart& part = parts_[peer][index];
  require(result.numel() == part.range.size(), "a result has ", result.numel(),
          " values, and its part ", part.range.size());
  part.in(outputs_).copy_(result);
  ++results_[peer];
  --parts_missing_[part.tensor];
}

std::optional<at::Tensor> TensorPartContainer::take_output() {
  if (outputs_left() == 0 || parts_missing_[taken_] > 0) return {};
  return outputs_[taken_++];
}

}  // namespace braid
