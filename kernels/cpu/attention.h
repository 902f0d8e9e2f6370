#pragma once

#include "kernels/attention.h"

// kernels/attention.h for float on a CPU. It skips all that the mask hides but for half a tile,
// where LibTorch's form skips only blocks of 512 keys.
namespace braid::cpu {

bool takes_attention(const at::Tensor& packed, Heads heads);

Attended attention(const at::Tensor& packed, Heads heads, const at::Tensor& documents);

QkvGradients attention_backward(const at::Tensor& gradient, const at::Tensor& packed, Heads heads,
                                const Attended& attended, const at::Tensor& documents);

}  // namespace braid::cpu
