#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"
#include "utils/integers.h"

// Lookups in a table whose first rows are those of the ids in `shard`. `ids` is int64, of any
// shape.
namespace braid {

// Zeros for the ids that are not held.
at::Tensor embedding_forward(const at::Tensor& table, Interval shard, const at::Tensor& ids);

// Adds to the float `table_gradient`, in an order that repeats.
void add_embedding_gradient(Kernels kernels, const at::Tensor& table_gradient, Interval shard,
                            const at::Tensor& ids, const at::Tensor& gradient);

}  // namespace braid
