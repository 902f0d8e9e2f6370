#pragma once

#include "kernels/fused/lane.h"

// Embedding backward as a segmented reduction over rows sorted by id: no atomics, so deterministic.
// Each team takes one strip of rows, so that a frequent token's run is shared among teams.
namespace braid::fused {

struct SortedLookups {
  static constexpr int kStripRows = 32;

  const int64_t* ids;  // ascending
  int64_t rows;
  int64_t vocab_begin;
  int64_t vocab_end;
  float* table;
  float* carries;  // [strips, width]: the sums of runs that began in an earlier strip
  int width;

  BRAID_HOST_DEVICE int64_t first_id(int64_t strip) const { return ids[strip * kStripRows]; }
  BRAID_HOST_DEVICE bool carries_on(int64_t strip, int64_t id) const {
    return strip > 0 && strip * kStripRows < rows && ids[strip * kStripRows - 1] == id &&
           first_id(strip) == id;
  }

  template <class L, class Floats>
  BRAID_HOST_DEVICE void add_to_table(int64_t id, int column, const Floats& sum) const {
    if (id < vocab_begin || id >= vocab_end) return;
    const int64_t at = (id - vocab_begin) * width + column;
    const auto before = L::load(table, at);
    L::store(table, at, [&](int k) { return before[k] + sum[k]; });
  }
};

// Only the strip in which a run begins writes to its row of the table.
struct EmbeddingRuns {
  SortedLookups sorted;
  const int64_t* order;  // the gradient's row, for each sorted id
  const Element* gradient;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t strip) const {
    const int64_t first = strip * SortedLookups::kStripRows;
    const int64_t limit = first + SortedLookups::kStripRows;
    const int64_t end = limit < sorted.rows ? limit : sorted.rows;
    lane.for_packs(sorted.width, [&](int column) {
      typename L::Floats sum{};
      for (int64_t row = first; row < end; ++row) {
        const int64_t id = sorted.ids[row];
        const auto dy = L::load(gradient, order[row] * sorted.width + column);
        sum = L::map([&](int k) { return sum[k] + dy[k]; });
        if (row + 1 < end && sorted.ids[row + 1] == id) continue;
        if (sorted.carries_on(strip, id)) {
          L::store(sorted.carries, strip * sorted.width + column, [&](int k) { return sum[k]; });
        } else {
          sorted.add_to_table<L>(id, column, sum);
        }
        sum = {};
      }
    });
  }
};

// The second launch. The first strip that continues a run adds all of that run's carries.
struct EmbeddingCarries {
  SortedLookups sorted;

  template <class L>
  BRAID_HOST_DEVICE void operator()(const L& lane, int64_t strip) const {
    const int64_t id = sorted.first_id(strip);
    if (!sorted.carries_on(strip, id) || sorted.carries_on(strip - 1, id)) return;
    lane.for_packs(sorted.width, [&](int column) {
      typename L::Floats sum{};
      for (int64_t next = strip; sorted.carries_on(next, id); ++next) {
        const auto carry = L::load(sorted.carries, next * sorted.width + column);
        sum = L::map([&](int k) { return sum[k] + carry[k]; });
      }
      sorted.add_to_table<L>(id, column, sum);
    });
  }
};

}  // namespace braid::fused
