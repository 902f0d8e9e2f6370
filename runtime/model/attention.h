#pragma once

#include "kernels/attention.h"
#include "kernels/rotary.h"
#include "parallel/batch.h"
#include "parallel/tensor/linear.h"
#include "runtime/model/specs.h"

namespace braid {

// A block's first branch. Each tensor rank has its share of the heads.
class Attention {
 public:
  struct Saved {
    at::Tensor input;
    at::Tensor qkv;  // rotated
    Attended attended;
  };

  // `rotary` is a rotary_table, or undefined if positions are learned.
  Attention(const Architecture& model, const BlockSpec& spec, at::Tensor rotary,
            const LayerContext& context);

  at::Tensor forward(const at::Tensor& input, const Batch& batch, Saved& saved) const;
  at::Tensor backward(const at::Tensor& gradient, const Batch& batch, const Saved& saved) const;

 private:
  void rotate_queries_and_keys(const at::Tensor& qkv, const Batch& batch, Turn turn) const;

  ColumnLinear qkv_;
  RowLinear output_;
  Heads heads_;
  at::Tensor rotary_;
  Kernels kernels_;
};

}  // namespace braid
