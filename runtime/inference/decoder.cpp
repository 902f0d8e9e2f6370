#include "runtime/inference/decoder.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "kernels/gemm/gemm.h"
#include "utils/autograd.h"

namespace braid {
namespace {

// A CPU attends to each cache apart, and so gains nothing from slabs.
constexpr int64_t kGpuSlabBytes = 1 << 28;

std::vector<CachedSequence> caches_of_block(const std::vector<Decoder::TokenChunk>& chunks,
                                            int64_t layer) {
  std::vector<CachedSequence> sequences;
  sequences.reserve(chunks.size());
  for (const Decoder::TokenChunk& chunk : chunks) {
    const int64_t query_len = std::ssize(chunk.tokens);
    sequences.push_back({chunk.cache.kv[layer].narrow(0, 0, chunk.past + query_len), query_len});
  }
  return sequences;
}

std::vector<RecurrentSequence> states_of_block(const std::vector<Decoder::TokenChunk>& chunks,
                                               int64_t layer) {
  std::vector<RecurrentSequence> sequences;
  sequences.reserve(chunks.size());
  for (const Decoder::TokenChunk& chunk : chunks)
    sequences.push_back(chunk.cache.recurrent->of_layer(layer, std::ssize(chunk.tokens)));
  return sequences;
}

// If all the layers are linear, the caches have a single column, and only record their capacity.
KvCachePool cache_pool(const Architecture& model, at::TensorOptions options) {
  const int64_t layers = model.layers - std::ssize(model.linear_layers);
  if (layers == 0) return {1, 1, options, 0};
  const int64_t width = model.latent ? model.latent->kv_rank + model.latent->rope_size
                                     : 2 * model.kv_heads * model.head_dim;
  return {layers, width, options, options.device().is_cuda() ? kGpuSlabBytes : 0};
}

}  // namespace

Decoder::Decoder(const Architecture& model, at::Device device, at::ScalarType dtype)
    : mesh_({}, 0, device, nullptr),
      verifier_(make_kernel_verifier(Kernels::fused_on(device), device, mesh_.notifier())),
      scratch_(device),
      context_{mesh_,    parameters_,
               scratch_, Kernels::fused_on(device).with(verifier_.get()).with_varying_shapes(),
               dtype,    0},
      rotary_(RotaryTables::for_decoding(model, device)),
      embedding_(model, embedding_spec(model, {}), context_),
      norm_(head_spec(model, {}).norm, model, context_),
      output_(parameters_.declare(head_spec(model, {}).output.table)),
      logit_soft_cap_(model.logit_soft_cap),
      max_model_len_(model.sequence_length),
      linear_layers_(model.linear_layers),
      deltanet_(model.deltanet),
      caches_(cache_pool(model, at::device(device).dtype(dtype))) {
  for (int64_t i = 0; i < model.layers; ++i)
    blocks_.emplace_back(model, block_spec(model, i, {}), rotary_, context_);
  weights_ =
      std::make_unique<FrozenWeights>(parameters_, mesh_, Sharding::none, dtype, context_.kernels);
}

SequenceCache Decoder::new_kv_cache(int64_t tokens) const {
  return grow_kv_cache({}, tokens, tokens);
}

SequenceCache Decoder::grow_kv_cache(const SequenceCache& cache, int64_t tokens,
                                     int64_t limit) const {
  constexpr int64_t kMinHeadroom = 256;
  const int64_t had = cache.capacity();
  if (had >= tokens) return cache;
  require(limit <= max_model_len(), "a cache cannot be longer than the context");
  SequenceCache grown{caches_.allocate(std::min(std::max(2 * had, tokens + kMinHeadroom), limit)),
                      cache.recurrent};
  if (had > 0) grown.kv.narrow(1, 0, had).copy_(cache.kv);
  if (had == 0 && !linear_layers_.empty())
    grown.recurrent =
        std::make_shared<RecurrentCache>(std::ssize(linear_layers_), deltanet_, grown.kv.options());
  return grown;
}

at::Tensor Decoder::extend(const std::vector<TokenChunk>& chunks) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> wanted;
  for (const TokenChunk& chunk : chunks) {
    const int64_t count = std::ssize(chunk.tokens);
    require(count > 0 && chunk.rows <= count && chunk.past + count <= chunk.cache.capacity(),
            "a chunk must have tokens, and its cache room for them");
    const int64_t first_row = rotary_.first_row_for(std::max(chunk.length, chunk.past + count));
    for (int64_t i = 0; i < count; ++i) {
      if (i >= count - chunk.rows) wanted.push_back(std::ssize(tokens));
      tokens.push_back(chunk.tokens[i]);
      positions.push_back(first_row + chunk.past + i);
    }
  }
  const c10::NoGradGuard without_dropout;
  const Batch batch{.tokens = ids_on_device(tokens), .positions = ids_on_device(positions)};
  const at::Tensor rows = ids_on_device(wanted)[0];
  const at::Tensor hidden = run_blocks(embedding_.forward({}, batch), batch, chunks);
  if (wanted.empty()) return hidden.new_empty({0, vocab()}, at::kFloat);
  Norm::Saved unused;
  return logits_of(hidden[0].index_select(0, rows), unused);
}

at::Tensor Decoder::run_blocks(at::Tensor hidden, const Batch& batch,
                               const std::vector<TokenChunk>& chunks) const {
  const std::vector<CacheGroup> groups = group_caches(caches_of_block(chunks, 0));
  for (const TokenChunk& chunk : chunks) {
    if (chunk.cache.recurrent) chunk.cache.recurrent->begin_pass(chunk.past);
  }
  int64_t linear = 0;  // so far
  for (int64_t i = 0; i < std::ssize(blocks_); ++i) {
    const BlockCache cache = std::ranges::binary_search(linear_layers_, i)
                                 ? BlockCache{.recurrent = states_of_block(chunks, linear++)}
                                 : BlockCache{{caches_of_block(chunks, i - linear), groups}};
    hidden = blocks_[i].extend(hidden, batch, cache);
  }
  for (const TokenChunk& chunk : chunks) {
    if (chunk.cache.recurrent) chunk.cache.recurrent->end_pass(std::ssize(chunk.tokens));
  }
  return hidden;
}

Decoder::Embedded Decoder::embed(std::span<const int64_t> text) {
  const c10::NoGradGuard without_dropout;
  const Batch batch{.tokens = ids_on_device(text), .positions = positions_up_to(std::ssize(text))};
  return {embedding_.rows_of(batch.tokens), embedding_.forward({}, batch)};
}

at::Tensor Decoder::next_logits(const at::Tensor& hidden_states) {
  const Batch batch{.positions = positions_up_to(hidden_states.size(1))};
  std::vector<at::Tensor> inputs{hidden_states.variable_data()};
  Norm::Saved saved;
  at::Tensor logits;
  {
    const c10::NoGradGuard without_dropout;
    for (Block& block : blocks_) inputs.push_back(block.forward(inputs.back(), batch));
    logits = logits_of(inputs.back()[0].slice(0, -1).clone(), saved)[0];
  }
  const at::Tensor slope =
      logit_soft_cap_ > 0 ? soft_cap_slope(logits, logit_soft_cap_) : at::Tensor();
  return attach_repeatable_backward(hidden_states, logits, [=, this](const at::Tensor& gradient) {
    at::Tensor grad = inputs.back().new_zeros(inputs.back().sizes());
    grad[0].slice(0, -1).copy_(
        row_gradient(slope.defined() ? gradient.mul(slope) : gradient, saved));
    for (size_t i = blocks_.size(); i-- > 0;)
      grad = blocks_[i].input_gradient(inputs[i], batch, grad);
    return grad;
  });
}

at::Tensor Decoder::ids_on_device(std::span<const int64_t> ids) const {
  return at::tensor(at::IntArrayRef(ids.data(), ids.size()), at::kLong).to(device()).unsqueeze(0);
}

at::Tensor Decoder::positions_up_to(int64_t count) const {
  require(count <= max_model_len(), "a text cannot be longer than the context");
  return at::arange(count, at::device(device()).dtype(at::kLong))
      .add_(rotary_.first_row_for(count))
      .unsqueeze(0);
}

// Straight into float: bfloat16 would round a logit of 100 by a quarter.
at::Tensor Decoder::logits_of(const at::Tensor& rows, Norm::Saved& saved) const {
  const at::Tensor weight = output_.weight();
  const at::Tensor logits = rows.new_empty({rows.size(0), weight.size(0)}, at::kFloat);
  gemm(context_.kernels, {norm_.forward(rows, saved), weight.t(), logits});
  return soft_capped(logits.narrow(1, 0, vocab()), logit_soft_cap_);
}

at::Tensor Decoder::row_gradient(const at::Tensor& of_logits, const Norm::Saved& saved) const {
  // Split-K: the terms nearly cancel, and one running sum would lose a digit.
  constexpr int64_t kSplitK = 1024;
  const auto gradients = of_logits.to(context_.dtype).unsqueeze(0).split(kSplitK, 1);
  const auto weights = output_.weight().narrow(0, 0, vocab()).split(kSplitK);
  const at::Tensor sums = of_logits.new_empty({std::ssize(weights), 1, weights[0].size(1)});
  for (int64_t i = 0; i < sums.size(0); ++i)
    gemm(context_.kernels, {gradients[i], weights[i], sums[i]});
  return norm_.backward(sums.sum(0).to(context_.dtype), {}, saved);
}

}  // namespace braid
