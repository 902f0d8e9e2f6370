#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"
#include "kernels/spans.h"

namespace braid {

struct AdamWConstants {
  double beta1;
  double beta2;
  double eps;
  double weight_decay;
};

// Flat buffers, all but the weights in float. The last three are addressed by Span::state_offset.
struct AdamWBuffers {
  at::Tensor weights;
  at::Tensor gradients;
  at::Tensor masters;  // undefined if the weights are float
  at::Tensor first_moments;
  at::Tensor second_moments;
};

// Scalars on the device, so that the host need not wait to learn them.
struct AdamWStep {
  at::Tensor learning_rate;   // float
  at::Tensor gradient_scale;  // float, for clipping
  at::Tensor number;          // float, from 1
  at::Tensor applies;         // bool; if false, nothing changes
};

void adamw_update(Kernels kernels, const AdamWBuffers& buffers, const Spans& spans,
                  const AdamWConstants& constants, const AdamWStep& step);

}  // namespace braid
