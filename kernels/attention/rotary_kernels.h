#pragma once

#include "kernels/attention/rotary.h"
#include "kernels/fused_epilogue.h"

// The fused forms of rotary.h's two operations, for kernels that extend them.
namespace braid {

fused::ApplyRope rope_kernel(const at::Tensor& rows, int64_t heads, const RopeArgs& rope);

fused::PackQkvGradients packing_kernel(const QkvGradients& gradients, const RopeArgs& rope,
                                       const FusedEpilogue& to);

}  // namespace braid
