#pragma once

#include "kernels/cached_attention.h"
#include "kernels/rotary.h"
#include "parallel/batch.h"
#include "parallel/context/ring_attention.h"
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
    at::Tensor delivered;  // its output, for the projection. Backward can make it again
  };

  Attention(const Architecture& model, const BlockSpec& spec, at::Tensor rotary,
            const LayerContext& context);

  // As for a linear layer.
  Outlet input_outlet() const { return qkv_.input_outlet(); }
  Outlet gradient_outlet() const { return output_.gradient_outlet(); }

  at::Tensor forward(const at::Tensor& input, const Batch& batch, Saved& saved) const;
  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, const Saved& saved) const;

  // Forward, for tokens that continue those in the caches.
  at::Tensor extend(const at::Tensor& input, const Batch& batch, const CachedTexts& cached) const;

 private:
  void project(const at::Tensor& input, const Batch& batch, Saved& saved) const;
  at::Tensor deliver_output(const Saved& saved) const;
  at::Tensor projection_gradient(const QkvGradients& gradients, const Batch& batch,
                                 const Saved& saved) const;

  Heads heads_;
  ColumnLinear qkv_;
  std::optional<SharedHeads> shared_heads_;
  std::optional<HeadNorms> head_norms_;
  RingAttention ring_;
  RowLinear output_;
  at::Tensor rotary_;
  Kernels kernels_;
};

}  // namespace braid
