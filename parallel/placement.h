#pragma once

#include <string>
#include <vector>

#include "parallel/comm/topology.h"
#include "utils/box.h"

namespace braid {

// The distribution of a parameter's initial values: normal, unless it has a uniform bound.
struct WeightInit {
  double mean = 0;
  double stddev = 0;
  double uniform_bound = 0;
};

// A box of the logical tensor, and where it lies in the flat local one.
struct Tile {
  Box box;
  int64_t offset;
  Shape strides;
};

// A parameter's sharding spec, like DTensor's placements: how the local tensor maps to the logical
// one that a single process would hold. Layout-independent code reads this, and knows no model.
struct Placement {
  std::string name;
  std::vector<int64_t> shape;  // logical
  WeightInit initial;

  // The local tensor concatenates these slices of `split_dimension`, then `padding` zero rows. No
  // slices: the whole tensor. Only dimension 0 can be padded.
  int split_dimension = 0;
  std::vector<Interval> slices;
  int64_t padding = 0;

  // The axes along which these slices have copies, and those of them over which the gradient must
  // be summed. Both omit `replicated_over`, which is always both.
  std::vector<Axis> copied_over;
  std::vector<Axis> summed_over;

  // The data-parallel axis: ranks with the same slices and other tokens. ZeRO shards over it.
  Axis replicated_over = Axis::data;

  // Under sequence parallelism it sees only the local tokens, as a norm's weight does.
  bool sequence_parallel = false;

  // Its gradient is a GEMM that its layer offers to the WgradStore.
  bool has_deferrable_wgrad = false;

  // A frozen parameter has no gradient, master copy or moments. It may be held in NF4.
  bool is_frozen = false;
  bool is_nf4 = false;

  // It adapts the frozen matrix that was declared before it: a LoRA factor, or some tokens' rows.
  bool is_adapter = false;

  // The row at which each logical matrix of a fused one ends, such as Q, K and V. Empty: just one.
  std::vector<int64_t> matrix_ends;

  // Its logical matrices are held as [inputs, outputs].
  bool is_transposed = false;

  // Replicated on every tensor rank.
  static Placement replicated(std::string name, std::vector<int64_t> shape, WeightInit initial);

  // Tensor-parallel. `sections` are consecutive along `dimension`, like a fused QKV matrix's three,
  // and each is split evenly over the tensor ranks.
  static Placement split(std::string name, std::vector<int64_t> shape, WeightInit initial,
                         int dimension, const std::vector<int64_t>& sections, Share tensor);

  // The logical tensor, as one rank would hold it.
  Placement unsplit() const;

  // The rows of the logical matrix that has this row.
  Interval matrix_of(int64_t row) const;

  // A copy for a tied embedding, on the first and last stages.
  Placement tied() const;

  // A copy whose gradient is summed over the tensor ranks, which see different tokens or heads.
  Placement summed_over_tensor() const;

  // The placement to declare, given whether sequence parallelism is on.
  Placement with_sequence_parallel(bool is_split) const {
    return is_split && sequence_parallel ? summed_over_tensor() : *this;
  }

  bool has_tensor_copies() const { return std::ranges::count(copied_over, Axis::tensor) > 0; }

  // Whether each tensor rank has a copy, and computes its whole gradient.
  bool has_unsummed_copies() const;

  std::vector<int64_t> local_shape() const;

  // How many local elements are not padding. They come first.
  int64_t held_elements() const;

  // Maps a range of the flat local tensor, such as an optimizer shard, to tiles. Skips padding.
  std::vector<Tile> tiles(Interval local) const;

  // The same, in tiles of at most `most` elements.
  std::vector<Tile> tiles(Interval local, int64_t most) const;
};

}  // namespace braid
