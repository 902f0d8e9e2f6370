#pragma once

#include <deque>
#include <span>

#include "kernels/tuning/kernel_verifier.h"
#include "parallel/data/frozen_weights.h"
#include "runtime/inference/kv_cache_pool.h"
#include "runtime/inference/sequence_cache.h"
#include "runtime/model/block.h"
#include "runtime/model/embedding.h"

namespace braid {

// The inference model: whole on one device, frozen, without dropout. Callers own the KV caches.
class Decoder {
 public:
  // The next tokens of one sequence: a prefill chunk, or one token to decode.
  struct TokenChunk {
    SequenceCache cache;              // from new_kv_cache(), with room for them
    int64_t past;                     // how many tokens are already cached
    std::span<const int64_t> tokens;  // at least one
    int64_t rows;                     // return logits for this many of the last tokens
    int64_t length = 0;               // of the whole text so far, if these tokens do not end it
  };

  // The weights are zero until they are loaded. Adapters must have been merged into them.
  Decoder(const Architecture& model, at::Device device, at::ScalarType dtype);
  Decoder(const Decoder&) = delete;

  const FrozenWeights& weights() const { return *weights_; }
  at::Device device() const { return mesh_.device(); }
  int64_t vocab() const { return output_.placement().shape.front(); }

  // The model's sequence_length.
  int64_t max_model_len() const { return max_model_len_; }

  SequenceCache new_kv_cache(int64_t tokens) const;

  // Returns `cache` (which may be empty) or a larger copy with room for `tokens`. It grows by
  // doubling, up to `limit`, so a sequence holds little more memory than it needs.
  SequenceCache grow_kv_cache(const SequenceCache& cache, int64_t tokens, int64_t limit) const;

  // Whether what was cached of a text of one length holds for another. LongRoPE turns all of a
  // text's tokens differently once it is long, and they must then be computed again.
  bool keeps_cache(int64_t length, int64_t new_length) const {
    return rotary_.first_row_for(length) == rotary_.first_row_for(new_length);
  }

  // One varlen forward pass over chunks of distinct sequences, which appends to their KV caches.
  // Returns their logits, concatenated: float [rows, vocab] on the device.
  at::Tensor extend(const std::vector<TokenChunk>& chunks);

  struct Embedded {
    at::Tensor tokens;         // the token embeddings
    at::Tensor hidden_states;  // plus position embeddings: the first block's input
  };
  Embedded embed(std::span<const int64_t> text);

  // Next-token logits, float [vocab], differentiable with respect to `hidden_states`. The graph
  // must not outlive the decoder.
  at::Tensor next_logits(const at::Tensor& hidden_states);

 private:
  at::Tensor run_blocks(at::Tensor hidden, const Batch& batch,
                        const std::vector<TokenChunk>& chunks) const;
  at::Tensor ids_on_device(std::span<const int64_t> ids) const;
  at::Tensor positions_up_to(int64_t count) const;
  at::Tensor logits_of(const at::Tensor& rows, Norm::Saved& saved) const;
  at::Tensor row_gradient(const at::Tensor& of_logits, const Norm::Saved& saved) const;

  Mesh mesh_;
  std::unique_ptr<KernelVerifier> verifier_;
  GlobalMemoryBuffer scratch_;
  ParameterSet parameters_{ParameterSet::Use::inference};
  LayerContext context_;
  RotaryTables rotary_;
  Embedding embedding_;
  std::deque<Block> blocks_;
  Norm norm_;
  const Parameter& output_;
  double logit_soft_cap_;
  int64_t max_model_len_;
  std::vector<int64_t> linear_layers_;
  DeltaNetShape deltanet_;
  mutable KvCachePool caches_;
  std::unique_ptr<FrozenWeights> weights_;
};

}  // namespace braid
