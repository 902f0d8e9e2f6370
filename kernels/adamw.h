#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"
#include "kernels/spans.h"

// Fused multi-tensor AdamW with fp32 master weights, like Apex's FusedAdam.
namespace braid {

struct AdamWConstants {
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
};

// Flat buffers, all fp32 but the weights. The last three are indexed by Span::state_offset.
struct AdamWBuffers {
  at::Tensor weights;
  at::Tensor gradients;
  at::Tensor masters;  // undefined if the weights are float
  at::Tensor first_moments;
  at::Tensor second_moments;
};

// Scalars on the device, so that a step needs no host sync.
struct AdamWStep {
  at::Tensor learning_rate;   // float
  at::Tensor gradient_scale;  // float, for clipping
  at::Tensor number;          // float, from 1
  at::Tensor applies;         // bool; if false, nothing changes
};

void adamw_update(Kernels kernels, const AdamWBuffers& buffers, const Spans& spans,
                  const AdamWConstants& constants, const AdamWStep& step);

}  // namespace braid
