#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/kernels.h"
#include "utils/integers.h"

// Vocab-parallel cross-entropy, in two phases; between them the caller combines the shards'
// statistics. `logits` is [rows, width]: a column for each of the vocabulary ids `tokens`, then
// padding. `labels` is int64 [rows], and a negative label is masked. Unless `soft_cap` is 0, the
// loss is that of soft_cap * tanh(logits / soft_cap).
namespace braid {

// PaLM's z-loss. Its gradient is added to the cross-entropy's, and its value is not.
struct ZLoss {
  double coefficient = 0;
  at::Tensor squares;  // float [rows], if defined: gets each log-sum-exp squared, or 0 if masked
};

// Float [2, rows]: the shard's log-sum-exp, and the label's logit (0 if it is not in the shard).
at::Tensor loss_statistics(Kernels kernels, const at::Tensor& logits, const at::Tensor& labels,
                           Interval tokens, double soft_cap = 0);

// Overwrites `logits` with the gradient of (summed loss / `token_count`), a float scalar.
// `log_sum_exp` is float [rows], over the whole vocabulary. `weights`, float [rows] if defined,
// multiply the rows' losses in place of 1 / `token_count`, which the z-loss keeps.
void loss_gradient(Kernels kernels, const at::Tensor& logits, const at::Tensor& labels,
                   Interval tokens, const at::Tensor& log_sum_exp, const at::Tensor& token_count,
                   const ZLoss& z_loss = {}, double soft_cap = 0, const at::Tensor& weights = {});

inline constexpr int64_t kAllRows = INT64_MAX;

// Both phases in one kernel, for an unsharded vocabulary. Returns float [rows]: each row's loss, or
// 0 if it is masked.
// `rows_in_flight` changes only the speed; see tuning/loss_tuning.h.
at::Tensor cross_entropy(Kernels kernels, const at::Tensor& logits, const at::Tensor& labels,
                         int64_t vocabulary, const at::Tensor& token_count,
                         int64_t rows_in_flight = kAllRows, const ZLoss& z_loss = {},
                         double soft_cap = 0);

// The reference form of the soft cap, in float. At a cap of 0 it returns its input, in float.
at::Tensor soft_capped(const at::Tensor& logits, double soft_cap);

// Its derivative, given its result. The cap is not 0.
at::Tensor soft_cap_slope(const at::Tensor& capped, double soft_cap);

// The same losses, from the statistics of the whole vocabulary.
at::Tensor losses_from(const at::Tensor& statistics, const at::Tensor& labels);

}  // namespace braid
