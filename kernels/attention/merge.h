#pragma once

#include "kernels/attention/attention.h"

namespace braid {

// Ring attention's online-softmax merge of the same queries' attention to further keys, in place.
// `output` is float [samples, tokens, heads * size], and `log_sum_exp` [samples, tokens, heads].
// Both may be slices along the first two dimensions.
void merge_attention(Kernels kernels, const at::Tensor& output, const at::Tensor& log_sum_exp,
                     const AttentionOutput& further);

}  // namespace braid
