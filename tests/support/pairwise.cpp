#include "tests/support/pairwise.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

namespace braid::test {
namespace {

using Setting = std::pair<size_t, size_t>;  // a factor and its level
using SettingPair = std::pair<Setting, Setting>;

std::vector<SettingPair> pairs_with(Setting own, const Levels& row) {
  std::vector<SettingPair> pairs;
  for (size_t factor = 0; factor < row.size(); ++factor) {
    const std::optional<size_t>& level = row[factor];
    if (!level || factor == own.first) continue;
    const Setting other{factor, *level};
    pairs.emplace_back(std::min(own, other), std::max(own, other));
  }
  return pairs;
}

std::vector<SettingPair> all_pairs(const std::vector<size_t>& level_counts) {
  std::vector<Setting> settings;
  std::vector<SettingPair> pairs;
  for (size_t factor = 0; factor < level_counts.size(); ++factor) {
    for (size_t level = 0; level < level_counts[factor]; ++level) {
      for (const Setting& earlier : settings) {
        if (earlier.first != factor) pairs.emplace_back(earlier, Setting{factor, level});
      }
      settings.emplace_back(factor, level);
    }
  }
  return pairs;
}

// Gives `factor` the accepted level that covers the most new pairs, if any is accepted.
void choose_level(Levels& row, size_t factor, size_t levels, const std::set<SettingPair>& open,
                  const std::function<bool(const Levels&)>& accepts) {
  std::set<std::pair<ptrdiff_t, size_t>> ranked;
  for (size_t level = 0; level < levels; ++level) {
    ranked.emplace(-std::ranges::count_if(pairs_with({factor, level}, row),
                                          [&](const auto& pair) { return open.contains(pair); }),
                   level);
  }
  for (const auto& [gain, level] : ranked) {
    row[factor] = level;
    if (accepts(row)) return;
  }
  row[factor].reset();
}

}  // namespace

PairwiseDesign cover_pairs(const std::vector<size_t>& level_counts,
                           const std::function<bool(const Levels&)>& accepts, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<SettingPair> pairs = all_pairs(level_counts);
  std::ranges::shuffle(pairs, random);
  std::set<SettingPair> open(pairs.begin(), pairs.end());
  std::vector<size_t> factors(level_counts.size());
  std::iota(factors.begin(), factors.end(), 0);
  PairwiseDesign design;
  for (const auto& [first, second] : pairs) {
    if (open.erase({first, second}) == 0) continue;
    Levels row(factors.size());
    row[first.first] = first.second;
    row[second.first] = second.second;
    if (!accepts(row)) {
      design.refused.push_back(row);
      continue;
    }
    std::ranges::shuffle(factors, random);
    for (const size_t factor : factors) {
      if (!row[factor]) choose_level(row, factor, level_counts[factor], open, accepts);
    }
    for (const size_t factor : factors) {
      if (const std::optional<size_t> level = row[factor]) {
        for (const SettingPair& pair : pairs_with({factor, *level}, row)) open.erase(pair);
      }
    }
    design.rows.push_back(row);
  }
  return design;
}

}  // namespace braid::test
