#pragma once

#include "kernels/fused/lane.h"

// Deterministic column sums (dbias, norm weights' gradients). A team takes a strip of consecutive
// rows and writes partial sums, which ReduceColumnSums adds in a fixed order. Atomics would be
// simpler, but a parameter's copies on the tensor ranks must get the same bits.
namespace braid::fused {

// Where a pack lies.
struct PackCoord {
  int64_t strip;
  int64_t row;
  int column;
  bool is_first_row;  // of the strip
  bool is_last_row;
  bool is_first_pack;  // of this lane's in the row
};

// A team's columns of one row.
struct StripRow {
  PackCoord first;
  int columns;

  template <class L, class Visit>
  BRAID_HOST_DEVICE void for_packs(const L& lane, Visit visit) const {
    lane.for_packs(columns, [&](int offset) {
      PackCoord coord = first;
      coord.column += offset;
      coord.is_first_pack = offset == lane.team.index() * L::kWidth;
      visit(coord);
    });
  }
};

// Tiles a matrix over teams: each gets `depth` rows of `span` columns.
struct Strips {
  int64_t rows;
  int width;
  int depth;
  int span;

  BRAID_HOST_DEVICE int64_t count() const { return (rows + depth - 1) / depth; }
  BRAID_HOST_DEVICE int teams_across() const { return (width + span - 1) / span; }

  BRAID_HOST_DEVICE int64_t strip_of(int64_t team) const {
    return static_cast<uint32_t>(team) / static_cast<uint32_t>(teams_across());
  }

  BRAID_HOST_DEVICE int height_of(int64_t team) const {
    const int64_t left = rows - strip_of(team) * depth;
    return left < depth ? static_cast<int>(left) : depth;
  }

  // Row `i` of a team's strip.
  BRAID_HOST_DEVICE StripRow row_of(int64_t team, int i) const {
    const int64_t strip = strip_of(team);
    const int begin = static_cast<int>(team - strip * teams_across()) * span;
    return {{strip, strip * depth + i, begin, i == 0, i + 1 == height_of(team), false},
            width - begin < span ? width - begin : span};
  }

  template <class Visit>
  BRAID_HOST_DEVICE void for_rows(int64_t team, Visit visit) const {
    const int height = height_of(team);
    for (int i = 0; i < height; ++i) visit(row_of(team, i));
  }

  template <class L, class Visit>
  BRAID_HOST_DEVICE void for_coords(const L& lane, int64_t team, Visit visit) const {
    for_rows(team, [&](const StripRow& row) { row.for_packs(lane, visit); });
  }
};

// One lane's partial sums. Its first pack's stay in registers, and on a GPU it seldom has a second.
template <class L>
class ColumnSums {
 public:
  // `sums` is [strips, width].
  BRAID_HOST_DEVICE void add(float* sums, int width, const PackCoord& coord,
                             const L::Floats& terms) {
    const int64_t at = coord.strip * width + coord.column;
    if (coord.is_first_pack) {
      own_ = L::map([&](int k) { return own_[k] + terms[k]; });
      if (coord.is_last_row) L::store(sums, at, [&](int k) { return own_[k]; });
    } else {
      const auto above = coord.is_first_row ? typename L::Floats{} : L::load(sums, at);
      L::store(sums, at, [&](int k) { return above[k] + terms[k]; });
    }
  }

 private:
  L::Floats own_{};
};

// Adds the strips' sums to up to three totals. A team takes kWidePack columns of one of them.
struct ReduceColumnSums {
  const float* sums;  // [totals, strips, width]
  float* first_total;
  float* second_total;
  float* third_total;
  int strips;
  int width;

  BRAID_HOST_DEVICE int teams_per_total() const { return (width + kWidePack - 1) / kWidePack; }

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t team) const {
    const int which = static_cast<int>(team) / teams_per_total();
    const int begin = static_cast<int>(team) % teams_per_total() * kWidePack;
    float* const later_total = which == 1 ? second_total : third_total;
    float* const total = which == 0 ? first_total : later_total;
    for (int column = begin; column < begin + kWidePack && column < width; column += L::kWidth) {
      typename L::Floats sum{};
      for (int strip = lane.team.index(); strip < strips; strip += lane.team.size()) {
        const auto terms = L::load(sums, (int64_t{which} * strips + strip) * width + column);
        sum = L::map([&](int k) { return sum[k] + terms[k]; });
      }
      BRAID_UNROLL
      for (int k = 0; k < L::kWidth; ++k) sum[k] = lane.team.sum(sum[k]);
      if (!lane.is_leader()) continue;
      const auto before = L::load(total, column);
      L::store(total, column, [&](int k) { return before[k] + sum[k]; });
    }
  }
};

}  // namespace braid::fused
