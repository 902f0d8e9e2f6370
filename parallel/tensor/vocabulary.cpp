#include "parallel/tensor/vocabulary.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "kernels/cross_entropy.h"
#include "kernels/embedding.h"
#include "kernels/linear.h"

namespace braid {
namespace {

// Shorter chunks slow the products, and longer ones only take memory.
constexpr int64_t kGpuChunkRows = 8192;
constexpr int64_t kCpuChunkRows = 1024;

Interval held_tokens(const Parameter& table) { return table.placement().slices.front(); }

}  // namespace

at::Tensor VocabularyEmbedding::forward(const at::Tensor& tokens) const {
  at::Tensor output = embedding_forward(table_.weight(), held_tokens(table_), tokens);
  group_.all_reduce(output).wait();
  return output;
}

void VocabularyEmbedding::backward(const at::Tensor& gradient, const at::Tensor& tokens) const {
  add_embedding_gradient(table_.gradient(), held_tokens(table_), tokens, gradient);
  table_.finish_use();
}

VocabularyLoss::VocabularyLoss(const Placement& placement, const LayerContext& context)
    : table_(context.parameters.declare(placement)),
      context_(context),
      chunk_rows_(context.mesh.device().is_cuda() ? kGpuChunkRows : kCpuChunkRows) {}

VocabularyLoss::Result VocabularyLoss::run(const at::Tensor& input, const Batch& batch) const {
  const bool training = c10::GradMode::is_enabled();
  const Interval tokens = held_tokens(table_);
  const at::Tensor all_rows = input.flatten(0, -2);
  Result result{at::zeros({}, input.options().dtype(at::kFloat)),
                training ? at::empty_like(input) : at::Tensor()};
  for (int64_t begin = 0; begin < all_rows.size(0); begin += chunk_rows_) {
    const at::Tensor rows = all_rows.slice(0, begin, begin + chunk_rows_);
    const at::Tensor labels = batch.labels.flatten().slice(0, begin, begin + chunk_rows_);
    at::Tensor logits = context_.scratch.get_tensor({rows.size(0), table_.weight().size(0)},
                                                    rows.scalar_type(), "logits");
    at::mm_out(logits, rows, table_.weight().t());
    const at::Tensor statistics =
        combine_shards(loss_statistics(context_.kernels, logits, labels, tokens));
    result.loss.add_(statistics[0].sub(statistics[1]).masked_fill_(labels.lt(0), 0).sum());
    if (!training) continue;

    loss_gradient(context_.kernels, logits, labels, tokens, statistics[0], batch.token_count);
    at::Tensor gradient = result.input_gradient.flatten(0, -2).slice(0, begin, begin + chunk_rows_);
    at::mm_out(gradient, logits, table_.weight());
    Pending sum = context_.mesh.tensor().all_reduce(gradient);  // hidden behind the table's product
    add_weight_gradient(table_.gradient(), logits, rows);
    sum.wait();
  }
  if (training) table_.finish_use();
  result.loss.div_(batch.token_count);
  return result;
}

at::Tensor VocabularyLoss::combine_shards(const at::Tensor& statistics) const {
  const Communicator& group = context_.mesh.tensor();
  if (group.size() == 1) return statistics;
  const at::Tensor all = context_.scratch.get_tensor({group.size(), 2, statistics.size(1)},
                                                     at::kFloat, "loss statistics");
  group.all_gather(all, statistics).wait();
  return at::stack({all.select(1, 0).logsumexp(0), all.select(1, 1).sum(0)});
}

}  // namespace braid
