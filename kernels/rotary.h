#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

namespace braid {

// Float [positions, 2, head_size / 2]: the cosines and sines of position * frequency, times
// `amplitude`. The angles are taken in double, and the table stays float in every precision.
at::Tensor rotary_table(int64_t positions, const std::vector<double>& frequencies, double amplitude,
                        at::Device device);

enum class Turn : int8_t { forward = 1, backward = -1 };

// Rotates the first `heads` heads of each row in place, pairing channels j and j + head_size / 2.
// `positions` is int64, one for each row. Turning backward is the gradient of turning forward.
void rotate(Kernels kernels, const at::Tensor& rows, int64_t heads, const at::Tensor& table,
            const at::Tensor& positions, Turn turn);

}  // namespace braid
