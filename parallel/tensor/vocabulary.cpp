#include "parallel/tensor/vocabulary.h"

#include <ATen/ops/cat.h>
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
  return stream_.sum(embedding_forward(table_.weight(), held_tokens(table_), tokens)).get();
}

void VocabularyEmbedding::backward(const at::Tensor& gradient, const at::Tensor& tokens) const {
  add_embedding_gradient(kernels_, table_.gradient(), held_tokens(table_), tokens, gradient);
  table_.finish_use();
}

VocabularyLoss::VocabularyLoss(const Placement& placement, const LayerContext& context)
    : table_(context.parameters.declare(placement)),
      context_(context),
      chunk_rows_(context.mesh.device().is_cuda() ? kGpuChunkRows : kCpuChunkRows) {}

VocabularyLoss::Result VocabularyLoss::run(const at::Tensor& input, const Batch& batch) const {
  const Kernels kernels = context_.kernels;
  const Stream stream(context_);
  const auto inputs = stream.gather(input).get().flatten(0, -2).split(chunk_rows_);
  const auto labels = batch.labels.flatten().split(chunk_rows_);
  const at::Tensor loss = at::zeros({}, batch.token_count.options());
  std::vector<at::Tensor> terms;
  std::optional<Arriving> input_gradient;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor logits = linear_forward(kernels, inputs[i], table_.weight(), {});
    loss.add_(loss_of(logits, labels[i], batch.token_count));
    if (!c10::GradMode::is_enabled()) continue;
    terms.push_back(linear_input_gradient(kernels, logits, table_.weight()));
    // The last chunk's weight product hides the sum.
    if (i + 1 == inputs.size()) input_gradient = stream.sum(at::cat(std::exchange(terms, {})));
    add_weight_gradient(kernels, table_.gradient(), logits, inputs[i]);
  }
  if (!input_gradient) return {loss};
  table_.finish_use();
  return {loss, input_gradient->get().view(input.sizes())};
}

at::Tensor VocabularyLoss::loss_of(const at::Tensor& logits, const at::Tensor& labels,
                                   const at::Tensor& token_count) const {
  const Kernels kernels = context_.kernels;
  const Interval tokens = held_tokens(table_);
  const at::Tensor statistics = combine_shards(loss_statistics(kernels, logits, labels, tokens));
  if (c10::GradMode::is_enabled())
    loss_gradient(kernels, logits, labels, tokens, statistics[0], token_count);
  return statistics[0].sub(statistics[1]).masked_fill_(labels.lt(0), 0).sum().div_(token_count);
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
