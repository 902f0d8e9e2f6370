#pragma once

#include <string>
#include <vector>

#include "parallel/comm/topology.h"
#include "utils/box.h"

namespace braid {

// The normal distribution that a parameter's first values are drawn from.
struct NormalInit {
  double mean = 0;
  double stddev = 0;
};

// A box of the logical tensor, and where it lies in the flat local one.
struct Tile {
  Box box;
  int64_t offset;
  Shape strides;
};

// How one rank's parameter relates to the logical tensor, the one that a single process would hold.
// Whatever must not depend on the layout reads this record and needs no knowledge of the model.
struct Placement {
  std::string name;
  std::vector<int64_t> shape;  // logical
  NormalInit initial;

  // The local tensor is these slices of `split_dimension` end to end, and then `padding` more
  // indices, which hold zeros. No slices: all of the tensor. Only dimension 0 can be padded.
  int split_dimension = 0;
  std::vector<Interval> slices;
  int64_t padding = 0;

  // Besides `replicated_over`, which is both: where the same slices have copies, and over which of
  // those each copy gets only a part of the gradient.
  std::vector<Axis> copied_over;
  std::vector<Axis> summed_over;

  // The ranks that use the same slices on other tokens, and may share out their optimizer state.
  Axis replicated_over = Axis::data;

  // It meets only the tokens that a rank holds of the residual stream, as a norm's weight does.
  bool sequence_parallel = false;

  // Whole on every tensor rank.
  static Placement replicated(std::string name, std::vector<int64_t> shape, NormalInit initial);

  // `sections` lie end to end along `dimension`, as a fused QKV matrix's three do, and each is cut
  // uniformly over the tensor ranks.
  static Placement split(std::string name, std::vector<int64_t> shape, NormalInit initial,
                         int dimension, const std::vector<int64_t>& sections, Share tensor);

  // The same, as used by both the first and the last stage.
  Placement tied() const;

  // The same, where each tensor rank uses its copy on other tokens or heads.
  Placement summed_over_tensor() const;

  // As it must be declared, if that stream is split over the tensor ranks or not.
  Placement with_sequence_parallel(bool is_split) const {
    return is_split && sequence_parallel ? summed_over_tensor() : *this;
  }

  // On the tensor ranks, each of which works out the whole gradient by itself.
  bool has_unsummed_copies() const;

  std::vector<int64_t> local_shape() const;

  // How many local elements are not padding. They come first.
  int64_t held_elements() const;

  // Maps a range of the flat local tensor, such as an optimizer's shard. Padding maps to nothing.
  std::vector<Tile> tiles(Interval local) const;

  // The same, in tiles of at most `most` elements.
  std::vector<Tile> tiles(Interval local, int64_t most) const;
};

}  // namespace braid
