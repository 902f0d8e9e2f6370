#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include "utils/integers.h"

// Splits n items into p parts, as p + 1 non-decreasing boundaries from 0 to n (as in DeepSpeed).
namespace braid {

// Inclusive: {3, 4, 5} gives {3, 7, 12}.
template <class Number>
std::vector<Number> prefix_sum_inc(std::vector<Number> numbers) {
  std::partial_sum(numbers.begin(), numbers.end(), numbers.begin());
  return numbers;
}

// The first `items % parts` parts get one item more than the others.
std::vector<int64_t> partition_uniform(int64_t items, int64_t parts);

// Part number `part` of partition_uniform.
Interval uniform_part(int64_t items, int64_t parts, int64_t part);

// Non-empty parts that minimise the heaviest part, then the sum of squared part weights; ties take
// the latest boundaries. Uniform if there are no more items than parts. Weights must be finite and
// not negative. Takes O(parts * n * log n).
std::vector<int64_t> partition_balanced(const std::vector<double>& weights, int64_t parts);

}  // namespace braid
