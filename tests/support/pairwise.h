#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace braid::test {

// For each factor, its level, or nothing where that is left open.
using Levels = std::vector<std::optional<size_t>>;

struct PairwiseDesign {
  std::vector<Levels> rows;     // all are accepted
  std::vector<Levels> refused;  // each sets just two factors
};

// Every two levels of two factors are together in a row, or are not accepted even by themselves.
PairwiseDesign cover_pairs(const std::vector<size_t>& level_counts,
                           const std::function<bool(const Levels&)>& accepts, uint32_t seed);

}  // namespace braid::test
