#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/attention/attention.h"
#include "kernels/epilogue.h"
#include "kernels/kernels.h"

namespace braid {

// Float [positions, 2, head_size / 2]: the cosines and sines of position * frequency, times
// `amplitude`. The angles are taken in double, and the table stays float in every precision.
at::Tensor rotary_table(int64_t positions, const std::vector<double>& frequencies, double amplitude,
                        at::Device device);

struct RopeArgs {
  at::Tensor table;      // undefined: nothing turns
  at::Tensor positions;  // int64, one for each row
};

// Rotates the first `heads` heads of each row in place, pairing channels j and j + head_size / 2.
void apply_rope(Kernels kernels, const at::Tensor& rows, int64_t heads, const RopeArgs& rope);

// From attention's gradients to that of its packed input, as it was before the queries and the keys
// were rotated.
at::Tensor pack_qkv_gradients(Kernels kernels, const QkvGradients& gradients, const RopeArgs& rope,
                              const Epilogue& epilogue = {});

}  // namespace braid
