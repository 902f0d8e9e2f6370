#pragma once

#include "runtime/inference/sampling.h"
#include "runtime/inference/text_codec.h"
#include "runtime/inference/text_stream.h"

namespace braid {

// What is asked for each prompt of a request.
struct CompletionOptions {
  int64_t max_tokens = 0;   // fewer are drawn if the context ends first
  SamplingParams sampling;  // but for the seed
  Stops stops;              // with the model's own
  bool echo = false;
  bool is_chat = false;             // its text stands alone, and does not go on from the prompt's
  std::optional<int64_t> logprobs;  // how many of the likeliest to list; absent: no scores at all
};

// Log-probabilities are the model's own, over its whole vocabulary, whatever the sampling is.
struct TokenLogprobs {
  float logprob;
  std::vector<std::pair<int64_t, float>> top;
};

// A prompt's continuation or, in a stream, the next part of it.
struct Completion {
  enum class FinishReason : uint8_t { none, stop, length };

  std::string text;
  TokenIds tokens;                    // the prompt's, with `echo`, and then those drawn
  size_t generated = 0;               // how many of them
  std::vector<TokenLogprobs> scores;  // of the last so many of them
  std::vector<size_t> offsets;  // with `logprobs`: of each, in the characters of the whole text
  FinishReason finish_reason = FinishReason::none;

  void append(Completion later);
};

// One prompt on its way to a Completion, a piece at a time.
class Generation {
 public:
  // The prompt is not empty, and fits the context. The decoder and the codec must outlive it.
  Generation(const Decoder& decoder, const TextCodec& codec, TokenIds prompt,
             std::shared_ptr<const CompletionOptions> options, uint64_t seed);

  // The tokens that the decoder can be given now. None once it is done.
  int64_t uncomputed() const;

  // The first `count` of those. Asking changes nothing, so a pass that has failed can be repeated.
  Decoder::TokenChunk chunk(int64_t count);

  // Goes on from that piece's rows of logits. If it throws, nothing has changed.
  void advance(const Decoder::TokenChunk& chunk, const at::Tensor& logits);

  // These two are of what has come since the last take.
  bool has_new_tokens() const { return delta_.generated > 0; }
  Completion take_completion();

 private:
  bool scores_prompt() const { return options_->echo && options_->logprobs; }
  Detokenizer echo_prompt();
  std::string append_token(int64_t token);

  const Decoder* decoder_;
  int64_t sampled_vocab_;
  std::shared_ptr<const CompletionOptions> options_;
  SamplingParams sampling_;
  int64_t max_length_;
  TokenIds tokens_;
  Completion delta_;
  Detokenizer raw_detokenizer_;  // for the offsets, which also the tokens of a stop have
  TextStream text_;
  at::Tensor cache_;  // made when it is first needed, so that a queue holds none
  int64_t cached_ = 0;
};

}  // namespace braid
