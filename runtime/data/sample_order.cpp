#include "runtime/data/sample_order.h"

#include <bit>
#include <utility>

#include "utils/hash.h"

namespace braid {
namespace {

constexpr int kFeistelRounds = 6;

}  // namespace

int64_t permuted(int64_t index, int64_t count, uint64_t key) {
  // A Feistel network permutes the next power of 4, with cycle walking to stay below `count`.
  const auto half_bits = (std::bit_width(static_cast<uint64_t>(count)) + 1) / 2;
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = static_cast<uint64_t>(index) >> half_bits;
    uint64_t right = static_cast<uint64_t>(index) & mask;
    for (int round = 0; round < kFeistelRounds; ++round)
      left = std::exchange(right, left ^ (random_bits(random_bits(key, round), right) & mask));
    index = static_cast<int64_t>(left << half_bits | right);
  } while (index >= count);
  return index;
}

SampleOrder::Choice SampleOrder::at(int64_t position) const {
  const Blend::Draw draw = blend.draw_at(position - blend_start);
  const auto& [samples, key, taken] = sources[draw.source];
  const int64_t count = samples->count();
  // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): data without a sample is refused at the start
  const int64_t epoch = (taken + draw.earlier) / count;
  const int64_t index = (taken + draw.earlier) % count;
  return {samples, key ? permuted(index, count, random_bits(*key, epoch)) : index};
}

int64_t SampleOrder::per_epoch() const {
  int64_t count = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (blend.share_of(i) > 0) count += sources[i].samples->count();
  }
  return count;
}

int64_t SampleOrder::token_count() const {
  int64_t count = 0;
  for (const Source& source : sources) count += source.samples->token_count();
  return count;
}

bool SampleOrder::may_mask() const {
  return std::ranges::any_of(sources,
                             [](const Source& source) { return source.samples->may_mask(); });
}

bool SampleOrder::isolates_documents() const {
  return std::ranges::any_of(
      sources, [](const Source& source) { return source.samples->options().isolates_documents; });
}

}  // namespace braid
