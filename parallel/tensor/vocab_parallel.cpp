#include "parallel/tensor/vocab_parallel.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include "kernels/embedding.h"
#include "kernels/gemm/linear.h"
#include "kernels/tuning/loss_tuning.h"
#include "parallel/tensor/specs.h"

namespace braid {
namespace {

Interval vocab_range(const Parameter& table) { return table.placement().slices.front(); }

at::Tensor joined(const std::vector<at::Tensor>& chunks) {
  return chunks.size() == 1 ? chunks.front() : at::cat(chunks);
}

// What the first pass of a Loss keeps for the second.
struct LossChunk {
  at::Tensor rows;  // its indices among the flattened tokens
  at::Tensor input;
  at::Tensor labels;
  at::Tensor statistics;
};

// The flat indices of the unmasked labels, and then of masked ones up to the batch's max_labels, so
// that the host need not count them.
at::Tensor unmasked_first(const Batch& batch) {
  const at::Tensor order = batch.labels.flatten().lt(0).to(at::kByte).argsort(/*stable=*/true, 0);
  return batch.max_labels > 0 ? order.slice(0, 0, batch.max_labels) : order;
}

}  // namespace

at::Tensor VocabParallelEmbedding::forward(const at::Tensor& tokens) const {
  const at::Tensor lookups = embedding_forward(table_.weight(), vocab_range(table_), tokens);
  return region_.reduce(rows_ ? rows_->replace_lookups(lookups, tokens) : lookups).get();
}

void VocabParallelEmbedding::backward(const at::Tensor& gradient, const at::Tensor& tokens) const {
  if (rows_) rows_->backward_lookups(gradient, tokens);
  if (table_.is_frozen()) return;
  add_embedding_gradient(kernels_, table_.gradient(), vocab_range(table_), tokens, gradient);
  table_.mark_grad_ready();
}

VocabParallelCrossEntropy::Result VocabParallelCrossEntropy::run(const at::Tensor& input,
                                                                 const Batch& batch) const {
  const SequenceParallelRegion region(context_);
  const int64_t chunk_rows = loss_chunk_rows(context_.mesh.device().is_cuda());
  const auto inputs = region.gather(input).get().flatten(0, -2).split(chunk_rows);
  const auto labels = batch.labels.flatten().split(chunk_rows);
  const at::Tensor loss = at::zeros({}, batch.token_count.options());
  std::vector<at::Tensor> dgrads;
  std::optional<Arriving> input_gradient;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor logits = logits_of(inputs[i]);
    const ZLoss z_loss = z_loss_for(logits);
    loss.addcdiv_(losses_of(logits, labels[i], batch.token_count, z_loss).sum(), batch.token_count);
    if (!c10::GradMode::is_enabled()) continue;
    add_z_loss(z_loss, batch);
    dgrads.push_back(dgrad(logits, inputs[i]));
    // The reduction overlaps the last chunk's wgrad GEMM.
    if (i + 1 == inputs.size()) input_gradient = region.reduce(joined(std::exchange(dgrads, {})));
    wgrad(logits, inputs[i]);
  }
  if (!input_gradient) return {loss};
  finish_gradients();
  return {loss, input_gradient->get().view(input.sizes())};
}

VocabParallelCrossEntropy::Result VocabParallelCrossEntropy::run(const at::Tensor& input,
                                                                 const Batch& batch,
                                                                 const Loss& loss) const {
  const SequenceParallelRegion region(context_);
  const int64_t chunk_rows = loss_chunk_rows(context_.mesh.device().is_cuda());
  const Interval tokens = vocab_range(table_);
  const int64_t all_rows = batch.labels.numel();
  const auto rows = unmasked_first(batch).split(chunk_rows);
  std::vector<LossChunk> chunks;
  chunks.reserve(rows.size());
  const at::Tensor gathered = region.gather(input).get().flatten(0, -2);
  const at::Tensor log_probs = at::zeros({all_rows}, batch.token_count.options());
  at::Tensor logits;
  for (const at::Tensor& own : rows) {
    LossChunk chunk{own, gathered.index_select(0, own),
                    batch.labels.flatten().index_select(0, own)};
    logits.reset();
    logits = logits_of(chunk.input);
    chunk.statistics =
        combine_shards(loss_statistics(context_.kernels, logits, chunk.labels, tokens, soft_cap_));
    log_probs.index_copy_(0, own, losses_from(chunk.statistics, chunk.labels).neg_());
    chunks.push_back(std::move(chunk));
  }
  const Loss::Result result = loss.compute(log_probs, batch, context_.mesh);
  if (!c10::GradMode::is_enabled()) return {result.value};

  const at::Tensor gradient = input.new_zeros({all_rows, input.size(-1)});
  for (; !chunks.empty(); chunks.pop_back(), logits.reset()) {
    const LossChunk& chunk = chunks.back();
    if (!logits.defined()) logits = logits_of(chunk.input);
    const ZLoss z_loss = z_loss_for(logits);
    loss_gradient(context_.kernels, logits, chunk.labels, tokens, chunk.statistics[0],
                  batch.token_count, z_loss, soft_cap_, result.weights.index_select(0, chunk.rows));
    add_z_loss(z_loss, batch);
    gradient.index_copy_(0, chunk.rows, dgrad(logits, chunk.input));
    wgrad(logits, chunk.input);
  }
  Arriving input_gradient = region.reduce(gradient);
  finish_gradients();
  return {result.value, input_gradient.get().view(input.sizes())};
}

at::Tensor VocabParallelCrossEntropy::logits_of(const at::Tensor& input) const {
  at::Tensor logits = linear_forward(context_.kernels, input, table_.weight());
  if (rows_) rows_->replace_logits(logits, input);
  return logits;
}

at::Tensor VocabParallelCrossEntropy::dgrad(const at::Tensor& gradient,
                                            const at::Tensor& input) const {
  at::Tensor of_rows = rows_ ? rows_->backward_logits(gradient, input) : at::Tensor();
  if (!of_rows.defined()) return linear_dgrad(context_.kernels, gradient, table_.weight());
  gemm(context_.kernels, {gradient, table_.weight(), of_rows, {}, of_rows});
  return of_rows;
}

void VocabParallelCrossEntropy::wgrad(const at::Tensor& gradient, const at::Tensor& input) const {
  if (!table_.is_frozen()) accumulate_wgrad(context_.kernels, table_.gradient(), gradient, input);
}

void VocabParallelCrossEntropy::finish_gradients() const {
  table_.mark_grad_ready();
  if (rows_) rows_->finish_gradient();
}

ZLoss VocabParallelCrossEntropy::z_loss_for(const at::Tensor& logits) const {
  const bool is_on = c10::GradMode::is_enabled() && context_.z_loss > 0;
  return {context_.z_loss, is_on ? logits.new_empty({logits.size(0)}, at::kFloat) : at::Tensor()};
}

void VocabParallelCrossEntropy::add_z_loss(const ZLoss& z_loss, const Batch& batch) const {
  if (z_loss.squares.defined())
    context_.z_loss_sum.addcdiv_(z_loss.squares.sum(), batch.token_count);
}

at::Tensor VocabParallelCrossEntropy::losses_of(const at::Tensor& logits, const at::Tensor& labels,
                                                const at::Tensor& token_count,
                                                const ZLoss& z_loss) const {
  const Kernels kernels = context_.kernels;
  const Interval tokens = vocab_range(table_);
  const bool trains = c10::GradMode::is_enabled();
  if (trains && context_.mesh.tensor().size() == 1)
    return cross_entropy(kernels, logits, labels, tokens.size(), token_count,
                         fastest_rows_in_flight(kernels, logits), z_loss, soft_cap_);
  const at::Tensor statistics =
      combine_shards(loss_statistics(kernels, logits, labels, tokens, soft_cap_));
  if (trains)
    loss_gradient(kernels, logits, labels, tokens, statistics[0], token_count, z_loss, soft_cap_);
  return losses_from(statistics, labels);
}

at::Tensor VocabParallelCrossEntropy::combine_shards(const at::Tensor& statistics) const {
  const Communicator& group = context_.mesh.tensor();
  if (group.size() == 1) return statistics;
  const at::Tensor all = context_.scratch.get_tensor({group.size(), 2, statistics.size(1)},
                                                     at::kFloat, "loss statistics");
  group.all_gather(all, statistics).wait();
  return at::stack({all.select(1, 0).logsumexp(0), all.select(1, 1).sum(0)});
}

}  // namespace braid
