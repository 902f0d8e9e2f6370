#include "utils/partition.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

namespace braid {
namespace {

using SquareSum = unsigned __int128;

// Prefix sums from 0, as integers scaled by a power of two to a total just under 2^62. Differences
// of floating-point sums would round, and so break ties between equal parts at random.
std::vector<int64_t> exact_prefix_sums(const std::vector<double>& weights) {
  long double total = 0;
  for (const double weight : weights) total += weight;
  const int exponent = total > 0 ? 61 - std::ilogb(total) : 0;
  std::vector<int64_t> scaled{0};
  for (const double weight : weights) scaled.push_back(std::llround(std::ldexp(weight, exponent)));
  return prefix_sum_inc(std::move(scaled));
}

// The furthest end of a part that starts at `begin` and weighs at most `limit`.
int64_t furthest_end(const std::vector<int64_t>& prefix, int64_t begin, int64_t limit) {
  const auto fits = [&](int64_t sum) { return sum - prefix[begin] <= limit; };
  return std::partition_point(prefix.begin() + begin, prefix.end(), fits) - prefix.begin() - 1;
}

int64_t least_heaviest_part(const std::vector<int64_t>& prefix, int64_t parts) {
  const auto too_low = [&](int64_t limit) {
    int64_t end = 0;
    for (int64_t part = 0; part < parts; ++part) end = furthest_end(prefix, end, limit);
    return end < std::ssize(prefix) - 1;
  };
  return *std::ranges::partition_point(std::views::iota(int64_t{0}, prefix.back()), too_low);
}

// The best ways to cut each suffix into some number of parts.
struct Suffixes {
  Interval starts;                  // those that can be cut so, within the limit
  std::vector<SquareSum> squares;   // by start
  std::vector<int64_t> first_ends;  // by start
};

// Puts one more part in front of `rest`. The squared weight is a Monge cost, so the best first end
// never falls as the start rises, and each solved start halves the search for the others.
void prepend_part(const std::vector<int64_t>& prefix, int64_t limit, const Suffixes& rest,
                  Interval starts, Interval ends, Suffixes& best) {
  if (starts.empty()) return;
  const int64_t start = starts.begin + starts.size() / 2;
  const Interval choices = ends.intersect({start + 1, furthest_end(prefix, start, limit) + 1});
  best.squares[start] = ~SquareSum{0};
  for (int64_t end = choices.begin; end < choices.end; ++end) {
    const SquareSum weight = prefix[end] - prefix[start];
    const SquareSum squares = weight * weight + rest.squares[end];
    if (squares <= best.squares[start]) {
      best.squares[start] = squares;
      best.first_ends[start] = end;
    }
  }
  const int64_t chosen = best.first_ends[start];
  prepend_part(prefix, limit, rest, {starts.begin, start}, {ends.begin, chosen + 1}, best);
  prepend_part(prefix, limit, rest, {start + 1, starts.end}, {chosen, ends.end}, best);
}

}  // namespace

std::vector<int64_t> partition_uniform(int64_t items, int64_t parts) {
  require(items >= 0 && parts > 0, "cannot cut ", items, " items into ", parts, " parts");
  std::vector<int64_t> boundaries{0};
  for (int64_t part = 0; part < parts; ++part) {
    boundaries.push_back(uniform_part(items, parts, part).end);
  }
  return boundaries;
}

Interval uniform_part(int64_t items, int64_t parts, int64_t part) {
  const auto boundary = [&](int64_t i) { return i * (items / parts) + std::min(i, items % parts); };
  return {boundary(part), boundary(part + 1)};
}

std::vector<int64_t> partition_balanced(const std::vector<double>& weights, int64_t parts) {
  for (const double weight : weights) {
    require(std::isfinite(weight) && weight >= 0, "cannot balance a weight of ", weight);
  }
  const int64_t items = std::ssize(weights);
  if (items <= parts || parts <= 0) return partition_uniform(items, parts);

  const std::vector<int64_t> prefix = exact_prefix_sums(weights);
  const int64_t limit = least_heaviest_part(prefix, parts);
  std::vector<std::vector<int64_t>> first_ends;  // by the number of parts left, less one
  Suffixes rest{{items, items + 1}, std::vector<SquareSum>(items + 1), {}};
  for (int64_t count = 1; count <= parts; ++count) {
    const int64_t earliest =
        std::ranges::lower_bound(prefix, prefix[rest.starts.begin] - limit) - prefix.begin();
    Suffixes best{{earliest, items - count + 1},
                  std::vector<SquareSum>(items + 1),
                  std::vector<int64_t>(items + 1)};
    prepend_part(prefix, limit, rest, best.starts, rest.starts, best);
    first_ends.push_back(std::move(best.first_ends));
    rest = std::move(best);
  }

  std::vector<int64_t> boundaries{0};
  for (int64_t left = parts; left > 0; --left) {
    boundaries.push_back(first_ends[left - 1][boundaries.back()]);
  }
  return boundaries;
}

}  // namespace braid
