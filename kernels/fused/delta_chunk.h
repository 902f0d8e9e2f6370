#pragma once

#include <cmath>

#include "kernels/fused/tiles.h"

// What the chunk-parallel kernels of delta_rule.h share: a team's tiles for one chunk of one key
// head. kernels/deltanet/chunked_delta_rule.h has the formulas and their names.
// NOLINTBEGIN(bugprone-implicit-widening-of-multiplication-result): 32 bits save registers
namespace braid::fused {

struct DeltaOperands {
  static constexpr int kWideTiles = 7;
  static constexpr int kSquareTiles = 7;
  static constexpr int kVectors = 8;

  const Element* qkv;
  const float* decay;
  const float* beta;
  float* scratch;  // scratch_floats() for each team
  int teams;       // each takes every so many tasks
  int tasks;       // sequences * chunks * key_heads
  int length;
  int chunk;
  int chunks;
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
  int key_width;  // these two are the sizes, padded to kTileMultiple
  int value_width;
  float norm_eps;

  BRAID_HOST_DEVICE int widest() const { return key_width > value_width ? key_width : value_width; }
  BRAID_HOST_DEVICE int scratch_floats() const {
    return chunk * (kWideTiles * widest() + kSquareTiles * chunk + kVectors);
  }
};

// A Recurrence's tensors.
struct DeltaRecurrence {
  float* read;
  float* write;
  float* decay;
  float* updates;
  float* states;
};

template <class L>
struct DeltaChunk {
  // One head's columns of a tensor of Elements that has a row for each token.
  struct Head {
    int row_width;
    int column;
    int size;
    int width;  // of its tile
  };

  BRAID_HOST_DEVICE DeltaChunk(const L& its_lane, const DeltaOperands& operands, int64_t team,
                               int task)
      : lane(its_lane),
        in(operands),
        scratch(in.scratch + team * in.scratch_floats()),
        key_head(task % in.key_heads),
        index(task / in.key_heads % in.chunks),
        sequence(task / in.key_heads / in.chunks) {}

  template <class Visit>
  BRAID_HOST_DEVICE void for_value_heads(Visit visit) const {
    const int group = in.value_heads / in.key_heads;
    for (int head = key_head * group; head < (key_head + 1) * group; ++head) visit(head);
  }

  // Its place among a Recurrence's chunks, and its tiles there.
  BRAID_HOST_DEVICE int64_t slot(int head) const {
    return (int64_t{sequence} * in.value_heads + head) * in.chunks + index;
  }
  BRAID_HOST_DEVICE Tile tile_of(float* all, int head, int rows, int width) const {
    return {all + slot(head) * rows * width, width};
  }
  BRAID_HOST_DEVICE Tile updates_of(const DeltaRecurrence& all, int head) const {
    return tile_of(all.updates, head, size, in.value_width);
  }
  BRAID_HOST_DEVICE Tile state_of(const DeltaRecurrence& all, int head) const {
    return tile_of(all.states, head, in.key_width, in.value_width);
  }

  BRAID_HOST_DEVICE Head qkv_head(int column, int head_size, int width) const {
    return {2 * in.key_heads * in.key_size + in.value_heads * in.value_size, column, head_size,
            width};
  }
  BRAID_HOST_DEVICE Head query_columns() const {
    return qkv_head(key_head * in.key_size, in.key_size, in.key_width);
  }
  BRAID_HOST_DEVICE Head key_columns() const {
    return qkv_head((in.key_heads + key_head) * in.key_size, in.key_size, in.key_width);
  }
  BRAID_HOST_DEVICE Head value_columns(int head) const {
    return qkv_head(2 * in.key_heads * in.key_size + head * in.value_size, in.value_size,
                    in.value_width);
  }
  BRAID_HOST_DEVICE Head output_columns(int head) const {
    return {in.value_heads * in.value_size, head * in.value_size, in.value_size, in.value_width};
  }
  BRAID_HOST_DEVICE int64_t gate_at(int token, int head) const {
    return (first_row + token) * in.value_heads + head;
  }

  // Padding is zero.
  BRAID_HOST_DEVICE void load(Tile tile, const Element* data, Head head) const {
    for_cells<L::kWidth>(lane, size, head.width, [&](int i, int j) {
      const auto pack = i < tokens && j < head.size
                            ? L::load(data, (first_row + i) * head.row_width + head.column + j)
                            : typename L::Floats{};
      L::store(tile.row(i), j, [&](int n) { return pack[n]; });
    });
  }
  template <class Value>
  BRAID_HOST_DEVICE void store(Element* data, Head head, Value value) const {
    for_cells<L::kWidth>(lane, tokens, head.size, [&](int i, int j) {
      L::store(data, (first_row + i) * head.row_width + head.column + j,
               [&](int n) { return value(i, j + n); });
    });
  }

  // Each row gets the L2 norm `length`.
  BRAID_HOST_DEVICE void load_normalized(Tile tile, Head head, float* scales, float length) const {
    load(tile, in.qkv, head);
    for_each_index(lane, size, [&](int i) {
      scales[i] = length / sqrtf(dot(tile.row(i), tile.row(i), head.width) + in.norm_eps);
    });
    for_cells(lane, size, head.width, [&](int i, int j) { tile(i, j) *= scales[i]; });
  }
  BRAID_HOST_DEVICE float query_length() const {
    return 1 / sqrtf(static_cast<float>(in.key_size));
  }
  BRAID_HOST_DEVICE void load_keys() const { load_normalized(k, key_columns(), key_scales, 1); }
  // After the keys. It also makes qk.
  BRAID_HOST_DEVICE void load_queries() const {
    load_normalized(q, query_columns(), query_scales, query_length());
    multiply(lane, {qk, q, k.transposed(), size, size, in.key_width});
  }
  BRAID_HOST_DEVICE void multiply_keys() const {
    multiply(lane, {kk, k, k.transposed(), size, size, in.key_width});
  }

  // Makes beta, gamma and d. Padding neither decays nor writes.
  BRAID_HOST_DEVICE void load_gates(int head) const {
    for_each_index(lane, size, [&](int i) {
      alpha[i] = i < tokens ? in.decay[gate_at(i, head)] : 1.0F;
      beta[i] = i < tokens ? in.beta[gate_at(i, head)] : 0.0F;
      d(0, i) = i == 0 ? 1.0F : 0.0F;
    });
    for (int i = 0; lane.is_leader() && i < size; ++i)
      gamma[i] = i > 0 ? gamma[i - 1] * alpha[i] : alpha[0];
    for_cells_in_order(lane, size - 1, size, [&](int i, int j) {
      d(i + 1, j) = d(i, j) * alpha[i + 1] + (j == i + 1 ? 1.0F : 0.0F);
    });
  }

  // Makes t, by forward substitution, and overwrites a.
  BRAID_HOST_DEVICE void invert() const {
    using Columns = Lane<float, L::kIsAlone ? kTileMultiple : 1, SingleLaneTeam>;
    for_cells(lane, size, size, [&](int i, int j) { a(i, j) = beta[i] * d(i, j) * kk(i, j); });
    for_each_index(lane, size / Columns::kWidth, [&](int n) {
      const int first = n * Columns::kWidth;
      for (int i = 0; i < size; ++i) {
        auto sums = Columns::map([&](int j) { return first + j == i ? 1.0F : 0.0F; });
        for (int m = first; m < i; ++m) {
          const float factor = a(i, m);
          const float* const above = t.row(m) + first;
          BRAID_SIMD
          for (int j = 0; j < Columns::kWidth; ++j) sums[j] -= factor * above[j];
        }
        Columns::store(t.row(i), first, [&](int j) { return sums[j]; });
      }
    });
  }

  BRAID_HOST_DEVICE void mask_scores() const {
    for_cells(lane, size, size, [&](int i, int j) { a(i, j) = d(i, j) * qk(i, j); });
  }

  BRAID_HOST_DEVICE Tile wide(int n) const {
    return {scratch + n * size * in.widest(), in.widest()};
  }
  BRAID_HOST_DEVICE Tile square(int n) const {
    return {wide(DeltaOperands::kWideTiles).data + n * size * size, size};
  }
  BRAID_HOST_DEVICE float* vector(int n) const {
    return square(DeltaOperands::kSquareTiles).row(n);
  }

  L lane;
  DeltaOperands in;
  float* scratch;
  int key_head;
  int index;  // among its sequence's chunks
  int sequence;
  int size = in.chunk;
  int tokens = in.length - index * size < size ? in.length - index * size : size;
  int64_t first_row = int64_t{sequence} * in.length + index * size;

  // Backward has the other tiles and vectors.
  Tile q = wide(0);
  Tile k = wide(1);
  Tile x = wide(2);  // a temporary
  Tile kk = square(0);
  Tile qk = square(1);
  Tile d = square(2);
  Tile t = square(3);
  Tile a = square(4);
  float* alpha = vector(0);
  float* beta = vector(1);
  float* gamma = vector(2);
  float* query_scales = vector(3);
  float* key_scales = vector(4);
  float* w = d.row(size - 1);
};

}  // namespace braid::fused
// NOLINTEND(bugprone-implicit-widening-of-multiplication-result)
