#pragma once

#include "kernels/cached_attention.h"
#include "kernels/rotary.h"
#include "parallel/batch.h"
#include "parallel/tensor/linear.h"
#include "parallel/tensor/shared_heads.h"
#include "runtime/model/head_norms.h"

namespace braid {

// The rotary_table for a sample's positions, or undefined if they are learned.
at::Tensor rotary_table_of(const Architecture& model, at::Device device);

// A block's first branch. Each tensor rank has its share of the heads.
class Attention {
 public:
  struct Saved {
    at::Tensor input;
    HeadNorms::Saved head_norms;
    at::Tensor qkv;  // normalised and rotated
    Attended attended;
  };

  Attention(const Architecture& model, const BlockSpec& spec, at::Tensor rotary,
            const LayerContext& context);

  at::Tensor forward(const at::Tensor& input, const Batch& batch, Saved& saved) const;
  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, const Saved& saved) const;

  // Forward, for tokens that continue those in the cache.
  at::Tensor extend(const at::Tensor& input, const Batch& batch, const KeyValueCache& cache) const;

 private:
  void project(const at::Tensor& input, const Batch& batch, Saved& saved) const;
  void rotate_queries_and_keys(const at::Tensor& qkv, const Batch& batch, Turn turn) const;

  Heads heads_;
  ColumnLinear qkv_;
  std::optional<SharedHeads> shared_heads_;
  std::optional<HeadNorms> head_norms_;
  RowLinear output_;
  at::Tensor rotary_;
  Kernels kernels_;
};

}  // namespace braid
