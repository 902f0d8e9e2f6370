#pragma once

#include "runtime/inference/decoder.h"

namespace braid {

struct SamplingParams {
  double temperature = 1;  // 0: greedy
  int64_t top_k = 0;       // 0: all
  uint64_t seed = 0;
  double top_p = 1;  // nucleus: drops a token if likelier ones hold this much probability

  // A copy seeded by both arguments. With `base` alone, prompts of equal length would tend to
  // sample the same tokens.
  SamplingParams with_seed(uint64_t base, std::span<const int64_t> prompt) const;
};

// Temperature, top-k and top-p sampling from `logits`, float [vocab] on the CPU. The randomness
// depends only on the seed and `position`; rounding in the logits hardly ever changes the result.
int64_t sample_token(const at::Tensor& logits, const SamplingParams& sampling, int64_t position);

// Generates a token at a time. When the context is full it restarts from the latter half of the
// text, since the model has never seen a later position.
class TokenGenerator {
 public:
  // `prompt` is not empty. With `keeps_logits`, logits() has a row for each token fed to the model.
  TokenGenerator(Decoder& decoder, std::vector<int64_t> prompt, SamplingParams sampling,
                 bool keeps_logits);

  // Samples a token id below `sampled_vocab`.
  int64_t next(int64_t sampled_vocab);

  at::Tensor logits() const;

 private:
  Decoder& decoder_;
  std::vector<int64_t> tokens_;
  SamplingParams sampling_;
  bool keeps_logits_;
  SequenceCache cache_;
  int64_t cached_ = 0;
  int64_t uncomputed_;  // trailing tokens that are not in the KV cache
  std::vector<at::Tensor> logits_;
};

}  // namespace braid
