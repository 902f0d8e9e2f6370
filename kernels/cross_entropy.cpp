#include "kernels/cross_entropy.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/stack.h>

#include "kernels/operands.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

at::Tensor one_hot_in_shard(const at::Tensor& labels, Interval tokens) {
  return labels.unsqueeze(1).eq(at::arange(tokens.begin, tokens.end, labels.options()));
}

at::Tensor unpadded(const at::Tensor& logits, Interval tokens) {
  return logits.narrow(1, 0, tokens.size());
}

fused::LogitRows logit_rows(const at::Tensor& logits, const at::Tensor& labels, Interval tokens,
                            double soft_cap, const ZLoss& z_loss = {},
                            const at::Tensor& weights = {}) {
  require(labels.numel() == rows_of(logits) && tokens.size() <= logits.size(1),
          "the loss needs a label for each row and a column for each token");
  return {.data = elements(logits),
          .labels = pointer<int64_t>(labels),
          .first_token = tokens.begin,
          .tokens = static_cast<int>(tokens.size()),
          .width = width_of(logits),
          .weights = pointer<float>(weights),
          .z_coefficient = static_cast<float>(z_loss.coefficient),
          .z_squares = pointer<float>(z_loss.squares),
          .soft_cap = static_cast<float>(soft_cap)};
}

}  // namespace

at::Tensor loss_statistics(Kernels kernels, const at::Tensor& logits, const at::Tensor& labels,
                           Interval tokens, double soft_cap) {
  const ProfileScope scope(kernels, OpKind::loss);
  scope.add_tensors(logits);
  if (!kernels.is_fused()) {
    const at::Tensor x = soft_capped(unpadded(logits, tokens), soft_cap);
    return at::stack({x.logsumexp(1), x.where(one_hot_in_shard(labels, tokens), 0).sum(1)});
  }
  const int64_t rows = logits.size(0);
  at::Tensor statistics = at::empty({2, rows}, logits.options().dtype(at::kFloat));
  auto* const first = pointer<float>(statistics);
  launch(kernels,
         fused::LossStatistics{logit_rows(logits, labels, tokens, soft_cap), first, first + rows},
         {rows, logits.size(1)}, {logits});
  return statistics;
}

void loss_gradient(Kernels kernels, const at::Tensor& logits, const at::Tensor& labels,
                   Interval tokens, const at::Tensor& log_sum_exp, const at::Tensor& token_count,
                   const ZLoss& z_loss, double soft_cap, const at::Tensor& weights) {
  const ProfileScope scope(kernels, OpKind::loss);
  scope.add_tensors(logits, logits);
  if (!kernels.is_fused()) {
    const at::Tensor capped = soft_capped(unpadded(logits, tokens), soft_cap);
    const at::Tensor softmax = capped.sub(log_sum_exp.unsqueeze(1)).exp_();
    const at::Tensor of_labels =
        weights.defined() ? weights.mul(token_count) : log_sum_exp.new_ones({1});
    softmax.mul_(log_sum_exp.mul(2 * z_loss.coefficient).add_(of_labels).unsqueeze(1));
    if (z_loss.squares.defined())
      z_loss.squares.copy_(log_sum_exp.square().masked_fill_(labels.lt(0), 0));
    const at::Tensor error =
        softmax.sub_(one_hot_in_shard(labels, tokens).mul(of_labels.unsqueeze(1)));
    if (soft_cap > 0) error.mul_(soft_cap_slope(capped, soft_cap));
    unpadded(logits.zero_(), tokens).copy_(error.mul_(labels.ge(0).div(token_count).unsqueeze(1)));
    return;
  }
  const fused::LossGradient kernel{logit_rows(logits, labels, tokens, soft_cap, z_loss, weights),
                                   pointer<float>(log_sum_exp), pointer<float>(token_count)};
  launch(kernels, kernel, {logits.size(0), logits.size(1)}, {logits});
}

at::Tensor cross_entropy(Kernels kernels, const at::Tensor& logits, const at::Tensor& labels,
                         int64_t vocabulary, const at::Tensor& token_count, int64_t rows_in_flight,
                         const ZLoss& z_loss, double soft_cap) {
  const Interval tokens{0, vocabulary};
  if (!kernels.is_fused()) {
    const at::Tensor statistics = loss_statistics(kernels, logits, labels, tokens, soft_cap);
    loss_gradient(kernels, logits, labels, tokens, statistics[0], token_count, z_loss, soft_cap);
    return losses_from(statistics, labels);
  }
  const ProfileScope scope(kernels, OpKind::loss);
  scope.add_tensors(logits, logits);
  at::Tensor losses = at::empty({logits.size(0)}, logits.options().dtype(at::kFloat));
  const fused::CrossEntropy kernel{logit_rows(logits, labels, tokens, soft_cap, z_loss),
                                   pointer<float>(token_count), pointer<float>(losses),
                                   logits.size(0), std::min(rows_in_flight, logits.size(0))};
  launch(kernels, kernel, {kernel.teams, logits.size(1)}, {logits});
  return losses;
}

at::Tensor soft_capped(const at::Tensor& logits, double soft_cap) {
  const at::Tensor wide = logits.to(at::kFloat);
  return soft_cap > 0 ? wide.div(soft_cap).tanh_().mul_(soft_cap) : wide;
}

at::Tensor soft_cap_slope(const at::Tensor& capped, double soft_cap) {
  return capped.div(soft_cap).square_().neg_().add_(1);
}

at::Tensor losses_from(const at::Tensor& statistics, const at::Tensor& labels) {
  return statistics[0].sub(statistics[1]).masked_fill_(labels.lt(0), 0);
}

}  // namespace braid
