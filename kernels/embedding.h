#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"
#include "utils/integers.h"

// Vocab-parallel embedding: the table's first rows are the ids in `shard`. `ids` is int64.
namespace braid {

// Gives zeros for ids outside the shard.
at::Tensor embedding_forward(const at::Tensor& table, Interval shard, const at::Tensor& ids);

// Adds to the float `table_gradient`, deterministically.
void add_embedding_gradient(Kernels kernels, const at::Tensor& table_gradient, Interval shard,
                            const at::Tensor& ids, const at::Tensor& gradient);

}  // namespace braid
