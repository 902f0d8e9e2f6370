#pragma once

#include <any>
#include <memory>

#include "kernels/attention/kv_cache_attention.h"
#include "parallel/batch.h"
#include "parallel/tensor/lora_linear.h"
#include "runtime/model/attention_parameters.h"
#include "runtime/model/rotary_tables.h"

namespace braid {

// All that a Gated DeltaNet keeps of a sequence's past.
struct RecurrentState {
  at::Tensor state;    // float [values, key_size, value_size]
  at::Tensor history;  // [taps - 1, qkv_width]: the convolution's last inputs
};

// Its new tokens lead from one state, which is left as it is, to the other.
struct RecurrentSequence {
  RecurrentState before;
  RecurrentState after;
  int64_t query_len;
};

// One block's part of the sequences' caches, in a prefill or decode pass. It has one of the two.
struct BlockCache {
  CachedBatch kv;
  std::vector<RecurrentSequence> recurrent;
};

// A block's first branch, which mixes the tokens causally: GQA, latent attention or Gated DeltaNet.
// Input and output are in the SequenceParallelRegion. Tensor ranks split the heads, and all of them
// and all context ranks must call.
class Attention {
 public:
  struct Saved {
    at::Tensor input;           // may be undefined unless needs_input()
    LinearSaved output_linear;  // backward recomputes its input if that was freed
    std::any inner;
  };

  static std::unique_ptr<Attention> of(const Architecture& model,
                                       const AttentionParameters& parameters,
                                       const RotaryTables& rotary, const LayerContext& context);
  virtual ~Attention() = default;

  // See parallel/tensor/linear.h.
  virtual Epilogue input_epilogue() const { return {}; }
  virtual Epilogue gradient_epilogue() const = 0;
  virtual bool needs_input() const { return true; }

  virtual at::Tensor forward(const at::Tensor& input, const Batch& batch, Saved& saved) const = 0;
  virtual at::Tensor backward(const at::Tensor& gradient, const Batch& batch,
                              const Saved& saved) const = 0;

  // Inference forward, which extends the caches. Adapters must have been merged.
  virtual at::Tensor extend(const at::Tensor& input, const Batch& batch,
                            const BlockCache& cache) const = 0;

 protected:
  // Backward through the output projection, to [tokens, width]. `make_input` gives what it had.
  static at::Tensor output_backward(const LoraRowLinear& output, const at::Tensor& gradient,
                                    const Batch& batch, const Saved& saved,
                                    c10::function_ref<at::Tensor()> make_input);
};

// What Attention::of chooses from.
std::unique_ptr<Attention> make_attention(const Architecture& model, const GqaParameters& gqa,
                                          const RotaryTables& rotary, const LayerContext& context);
std::unique_ptr<Attention> make_attention(const Architecture& model,
                                          const LatentAttentionParameters& mla,
                                          const RotaryTables& rotary, const LayerContext& context);
std::unique_ptr<Attention> make_attention(const Architecture& model, const DeltaNetParameters& net,
                                          const RotaryTables& rotary, const LayerContext& context);

}  // namespace braid
