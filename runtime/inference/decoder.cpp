#include "runtime/inference/decoder.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include "kernels/product.h"
#include "utils/autograd.h"

namespace braid {
namespace {

std::vector<CachedText> caches_of_block(const std::vector<Decoder::Piece>& pieces, int64_t block) {
  std::vector<CachedText> texts;
  texts.reserve(pieces.size());
  for (const Decoder::Piece& piece : pieces) {
    const int64_t fresh = std::ssize(piece.tokens);
    texts.push_back({piece.cache[block].narrow(0, 0, piece.past + fresh), fresh});
  }
  return texts;
}

}  // namespace

Decoder::Decoder(const Architecture& model, at::Device device, at::ScalarType dtype)
    : mesh_({}, 0, device, nullptr),
      verifier_(verifier_for(Kernels::fused_on(device), device, mesh_.notifier())),
      scratch_(device),
      context_{mesh_,    parameters_,
               scratch_, Kernels::fused_on(device).with(verifier_.get()).with_varying_shapes(),
               dtype,    0},
      embedding_(model, embedding_spec(model, {}), context_),
      norm_(head_spec(model, {}).norm, model.norm_eps, context_),
      output_(parameters_.declare(head_spec(model, {}).output)),
      longest_text_(model.sequence_length),
      cache_width_(2 * model.kv_heads * model.head_dim) {
  const at::Tensor rotary = rotary_table_of(model, device);
  for (int64_t i = 0; i < model.layers; ++i)
    blocks_.emplace_back(model, block_spec(model, i, {}), rotary, context_);
  parameters_.freeze(at::device(device).dtype(dtype));
}

at::Tensor Decoder::new_cache(int64_t tokens) const {
  require(tokens <= context(), "a cache cannot be longer than the context");
  return output_.weight().new_empty({std::ssize(blocks_), tokens, cache_width_});
}

at::Tensor Decoder::grown_cache(const at::Tensor& cache, int64_t tokens, int64_t most) const {
  constexpr int64_t kLeastSpare = 256;
  const int64_t had = cache.defined() ? cache.size(1) : 0;
  if (had >= tokens) return cache;
  at::Tensor grown = new_cache(std::min(std::max(2 * had, tokens + kLeastSpare), most));
  if (had > 0) grown.narrow(1, 0, had).copy_(cache);
  return grown;
}

at::Tensor Decoder::extend(const std::vector<Piece>& pieces) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> wanted;
  for (const Piece& piece : pieces) {
    const int64_t count = std::ssize(piece.tokens);
    require(count > 0 && piece.rows <= count && piece.past + count <= piece.cache.size(1),
            "a piece must have tokens, and its cache room for them");
    for (int64_t i = 0; i < count; ++i) {
      if (i >= count - piece.rows) wanted.push_back(std::ssize(tokens));
      tokens.push_back(piece.tokens[i]);
      positions.push_back(piece.past + i);
    }
  }
  const c10::NoGradGuard without_dropout;
  const Batch batch{.tokens = ids_on_device(tokens), .positions = ids_on_device(positions)};
  const at::Tensor rows = ids_on_device(wanted)[0];
  const at::Tensor bounds = cached_bounds(caches_of_block(pieces, 0));
  at::Tensor stream = embedding_.forward({}, batch);
  for (int64_t i = 0; i < std::ssize(blocks_); ++i)
    stream = blocks_[i].extend(stream, batch, {caches_of_block(pieces, i), bounds});
  if (wanted.empty()) return stream.new_empty({0, vocab()}, at::kFloat);
  Norm::Saved unused;
  return logits_of(stream[0].index_select(0, rows), unused);
}

Decoder::Embedded Decoder::embed(std::span<const int64_t> text) {
  const c10::NoGradGuard without_dropout;
  const Batch batch{.tokens = ids_on_device(text), .positions = positions_up_to(std::ssize(text))};
  return {embedding_.rows_of(batch.tokens), embedding_.forward({}, batch)};
}

at::Tensor Decoder::next_logits(const at::Tensor& stream) {
  const Batch batch{.positions = positions_up_to(stream.size(1))};
  std::vector<at::Tensor> inputs{stream.variable_data()};
  Norm::Saved saved;
  at::Tensor logits;
  {
    const c10::NoGradGuard without_dropout;
    for (Block& block : blocks_) inputs.push_back(block.forward(inputs.back(), batch));
    logits = logits_of(inputs.back()[0].slice(0, -1).clone(), saved)[0];
  }
  return attach_repeatable_backward(stream, logits, [=, this](const at::Tensor& gradient) {
    at::Tensor pull = inputs.back().new_zeros(inputs.back().sizes());
    pull[0].slice(0, -1).copy_(row_gradient(gradient, saved));
    for (size_t i = blocks_.size(); i-- > 0;)
      pull = blocks_[i].input_gradient(inputs[i], batch, pull);
    return pull;
  });
}

at::Tensor Decoder::ids_on_device(std::span<const int64_t> ids) const {
  return at::tensor(at::IntArrayRef(ids.data(), ids.size()), at::kLong).to(device()).unsqueeze(0);
}

at::Tensor Decoder::positions_up_to(int64_t count) const {
  require(count <= context(), "a text cannot be longer than the context");
  return at::arange(count, at::device(device()).dtype(at::kLong)).unsqueeze(0);
}

// Straight into float: bfloat16 would round a logit of 100 by a quarter.
at::Tensor Decoder::logits_of(const at::Tensor& rows, Norm::Saved& saved) const {
  const at::Tensor weight = output_.weight();
  const at::Tensor logits = rows.new_empty({rows.size(0), weight.size(0)}, at::kFloat);
  multiply(context_.kernels, {norm_.forward(rows, saved), weight.t(), logits});
  return logits.narrow(1, 0, vocab());
}

at::Tensor Decoder::row_gradient(const at::Tensor& of_logits, const Norm::Saved& saved) const {
  // The terms nearly cancel, and one running sum of them all would lose a digit.
  constexpr int64_t kTermsOfASum = 1024;
  const auto gradients = of_logits.to(context_.dtype).unsqueeze(0).split(kTermsOfASum, 1);
  const auto weights = output_.weight().narrow(0, 0, vocab()).split(kTermsOfASum);
  const at::Tensor sums = of_logits.new_empty({std::ssize(weights), 1, weights[0].size(1)});
  for (int64_t i = 0; i < sums.size(0); ++i)
    multiply(context_.kernels, {gradients[i], weights[i], sums[i]});
  return norm_.backward(sums.sum(0).to(context_.dtype), {}, saved);
}

}  // namespace braid
