#include "runtime/inference/decoder.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>

#include "kernels/linear.h"

namespace braid {
namespace {

constexpr int64_t kCacheLengthStep = 256;

}  // namespace

Decoder::Decoder(const Architecture& model, const Mesh& mesh, at::ScalarType dtype)
    : scratch_(mesh.device()),
      context_{mesh, parameters_, scratch_, Kernels::fused_on(mesh.device()), dtype, 0},
      embedding_(model, embedding_spec(model, {}), context_),
      norm_(head_spec(model, {}).norm, model.norm_eps, context_),
      output_(parameters_.declare(head_spec(model, {}).output)),
      capacity_(model.sequence_length) {
  const at::TensorOptions options = at::device(mesh.device()).dtype(dtype);
  const at::Tensor rotary = rotary_table_of(model, mesh.device());
  const Shape cache{1, model.kv_heads, capacity_, model.head_dim};
  for (int64_t i = 0; i < model.layers; ++i) {
    blocks_.emplace_back(model, block_spec(model, i, {}), rotary, context_);
    caches_.push_back({at::zeros(cache, options), at::zeros(cache, options)});
  }
  parameters_.freeze(options);
}

at::Tensor Decoder::extend(std::span<const int64_t> tokens, int64_t rows) {
  const int64_t end = length_ + std::ssize(tokens);
  require(end <= capacity_ && rows <= std::ssize(tokens), "the cache has no room for these tokens");
  const c10::NoGradGuard without_dropout;
  const at::TensorOptions integers = at::device(context_.mesh.device()).dtype(at::kLong);
  const Batch batch{
      .tokens = at::tensor(at::IntArrayRef(tokens.data(), tokens.size()), integers).unsqueeze(0),
      .positions = at::arange(length_, end, integers).unsqueeze(0)};
  // The mask hides the rest. cuDNN would make a new plan for each length.
  const int64_t seen = std::min(round_up(end, kCacheLengthStep), capacity_);
  at::Tensor stream = embedding_.forward({}, batch);
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const KeyValueCache used{caches_[i].keys.narrow(2, 0, seen),
                             caches_[i].values.narrow(2, 0, seen)};
    stream = blocks_[i].extend(stream, batch, used);
  }
  length_ = end;
  Norm::Saved unused;
  const at::Tensor last = norm_.forward(stream[0].slice(0, -rows), unused);
  const int64_t vocab = output_.placement().shape.front();
  return linear_forward(context_.kernels, last, output_.weight(), {})
      .narrow(1, 0, vocab)
      .to(at::kCPU, at::kFloat);
}

}  // namespace braid
