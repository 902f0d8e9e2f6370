#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/attention.h"
#include "kernels/kernels.h"
#include "kernels/outlet.h"

namespace braid {

// Float [positions, 2, head_size / 2]: the cosines and sines of position * frequency, times
// `amplitude`. The angles are taken in double, and the table stays float in every precision.
at::Tensor rotary_table(int64_t positions, const std::vector<double>& frequencies, double amplitude,
                        at::Device device);

struct Rotation {
  at::Tensor table;      // undefined: nothing turns
  at::Tensor positions;  // int64, one for each row
};

// Rotates the first `heads` heads of each row in place, pairing channels j and j + head_size / 2.
void rotate(Kernels kernels, const at::Tensor& rows, int64_t heads, const Rotation& rotation);

// From attention's gradients to that of its packed input, as it was before the queries and the keys
// were rotated.
at::Tensor join_heads(Kernels kernels, const QkvGradients& gradients, const Rotation& rotation,
                      const Outlet& outlet = {});

}  // namespace braid
