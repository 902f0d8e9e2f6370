#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "utils/error.h"

// Integer arithmetic and half-open intervals.
namespace braid {

// Exact division: a remainder throws std::invalid_argument.
inline int64_t divide(int64_t numerator, int64_t denominator) {
  if (denominator == 0 || numerator % denominator != 0) {
    throw std::invalid_argument(concat(numerator, " is not divisible by ", denominator));
  }
  return numerator / denominator;
}

constexpr int64_t divide_up(int64_t numerator, int64_t denominator) {
  return (numerator + denominator - 1) / denominator;
}

constexpr int64_t round_up(int64_t number, int64_t multiple) {
  return divide_up(number, multiple) * multiple;
}

inline int64_t product(std::span<const int64_t> factors) {
  return std::accumulate(factors.begin(), factors.end(), int64_t{1}, std::multiplies<>());
}

// Ascending.
inline std::vector<int64_t> divisors(int64_t number) {
  std::vector<int64_t> found;
  for (int64_t low = 1; low * low <= number; ++low) {
    if (number % low != 0) continue;
    found.push_back(low);
    if (low * low != number) found.push_back(number / low);
  }
  std::ranges::sort(found);
  return found;
}

// [begin, end).
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
  Interval intersect(Interval other) const {
    return {std::max(begin, other.begin), std::min(end, other.end)};
  }
  bool operator==(const Interval&) const = default;
};

inline constexpr double kGiB = 1 << 30;

inline double in_gib(int64_t bytes) { return static_cast<double>(bytes) / kGiB; }

}  // namespace braid
