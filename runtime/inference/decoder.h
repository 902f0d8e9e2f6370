#pragma once

#include <deque>
#include <span>

#include "kernels/tuning/kernel_verifier.h"
#include "runtime/model/block.h"
#include "runtime/model/embedding.h"

namespace braid {

// The whole model on one device, frozen and without dropout. It holds nothing of any text.
class Decoder {
 public:
  // Tokens that continue a text.
  struct TokenChunk {
    at::Tensor cache;                 // from new_kv_cache(), with room for them
    int64_t past;                     // how many tokens of the text it holds already
    std::span<const int64_t> tokens;  // at least one
    int64_t rows;                     // logits are wanted after each of the last so many
  };

  // The weights are zero until they are loaded.
  Decoder(const Architecture& model, at::Device device, at::ScalarType dtype);
  Decoder(const Decoder&) = delete;

  const ParameterSet& parameters() const { return parameters_; }
  at::Device device() const { return mesh_.device(); }
  int64_t vocab() const { return output_.placement().shape.front(); }

  // The most tokens in a text: the model's sequence_length.
  int64_t max_model_len() const { return max_model_len_; }

  // Room for the keys and values of one text.
  at::Tensor new_kv_cache(int64_t tokens) const;

  // `cache`, which may be undefined, or a copy of it with room for `tokens`. Copies double in size,
  // up to `limit`, so that a text holds little more memory than it needs.
  at::Tensor grow_kv_cache(const at::Tensor& cache, int64_t tokens, int64_t limit) const;

  // Reads the pieces, each of another text, in one pass, and adds them to their caches. Returns
  // their rows of logits, one after the other: float [rows, vocab] on the device.
  at::Tensor extend(const std::vector<TokenChunk>& chunks);

  struct Embedded {
    at::Tensor tokens;         // [1, tokens, hidden]: their own rows
    at::Tensor hidden_states;  // the same with their positions', which is the first block's input
  };
  Embedded embed(std::span<const int64_t> text);

  // Float [vocab]: the logits after a whole text, which autograd can follow back to its stream.
  // The graph must not outlive the decoder.
  at::Tensor next_logits(const at::Tensor& hidden_states);

 private:
  at::Tensor ids_on_device(std::span<const int64_t> ids) const;
  at::Tensor positions_up_to(int64_t count) const;
  at::Tensor logits_of(const at::Tensor& rows, Norm::Saved& saved) const;
  at::Tensor row_gradient(const at::Tensor& of_logits, const Norm::Saved& saved) const;

  Mesh mesh_;
  std::unique_ptr<KernelVerifier> verifier_;
  GlobalMemoryBuffer scratch_;
  ParameterSet parameters_;
  LayerContext context_;
  Embedding embedding_;
  std::deque<Block> blocks_;
  Norm norm_;
  const Parameter& output_;
  int64_t max_model_len_;
  int64_t cache_width_;
};

}  // namespace braid
