#pragma once

#include "runtime/inference/decoder.h"

namespace braid {

struct SamplingParams {
  double temperature = 1;  // 0: always the likeliest
  int64_t top_k = 0;       // 0: all
  uint64_t seed = 0;
  double top_p = 1;  // a token is left out if the likelier ones hold this share of the odds

  // Its seed mixes both. With `base` alone, prompts of one length would tend to go on with the same
  // tokens.
  SamplingParams with_seed(uint64_t base, std::span<const int64_t> prompt) const;
};

// Draws from `logits`, float [tokens] on the CPU. The draw depends only on the seed and on
// `position`, and rounding in the logits hardly ever changes it.
int64_t sample_token(const at::Tensor& logits, const SamplingParams& sampling, int64_t position);

// Continues a prompt, a token at a time. When the context is full it starts again from the
// latter half of the text, since the model has never seen a later position.
class TokenGenerator {
 public:
  // `prompt` is not empty. If `keeps_logits`, logits() has a row for each token that the model
  // read.
  TokenGenerator(Decoder& decoder, std::vector<int64_t> prompt, SamplingParams sampling,
                 bool keeps_logits);

  // One of the first `sampled_vocab` tokens.
  int64_t next(int64_t sampled_vocab);

  at::Tensor logits() const;

 private:
  Decoder& decoder_;
  std::vector<int64_t> tokens_;
  SamplingParams sampling_;
  bool keeps_logits_;
  at::Tensor cache_;
  int64_t cached_ = 0;
  int64_t uncomputed_;  // the last tokens, which the decoder has not had
  std::vector<at::Tensor> logits_;
};

}  // namespace braid
