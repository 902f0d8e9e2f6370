#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"

namespace braid {

// The fastest `rows_in_flight` for cross_entropy() on such logits. On a GPU all rows race one and
// two for each SM, which leave their logits in L2 for the second read, but hide less latency.
int64_t fastest_rows_in_flight(Kernels kernels, const at::Tensor& logits);

}  // namespace braid
