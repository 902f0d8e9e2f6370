#pragma once

#include "runtime/inference/sampling.h"
#include "runtime/inference/text_codec.h"
#include "runtime/inference/text_stream.h"

namespace braid {

// A request's options, which apply to each of its prompts.
struct CompletionOptions {
  int64_t max_tokens = 0;   // fewer if the context ends first
  SamplingParams sampling;  // its seed is ignored
  Stops stops;              // including EOS
  bool echo = false;
  bool is_chat = false;             // the output is detokenized apart from the prompt
  std::optional<int64_t> logprobs;  // top logprobs to list; absent: no logprobs at all
};

// Raw log-probabilities over the whole vocabulary, before temperature, top-k and top-p.
struct TokenLogprobs {
  float logprob;
  std::vector<std::pair<int64_t, float>> top;
};

// A prompt's output or, when streaming, the next delta.
struct Completion {
  enum class FinishReason : uint8_t { none, stop, length };

  std::string text;
  TokenIds tokens;                    // with `echo` the prompt's, then the generated ones
  size_t generated = 0;               // tokens
  std::vector<TokenLogprobs> scores;  // for the trailing tokens
  std::vector<size_t> offsets;        // with `logprobs`: each token's character offset
  FinishReason finish_reason = FinishReason::none;

  void append(Completion later);
};

// One sequence's state through chunked prefill and decode: its tokens, KV cache and output.
class Generation {
 public:
  // The prompt is not empty, and fits the context. The decoder and the codec must outlive it.
  Generation(const Decoder& decoder, const TextCodec& codec, TokenIds prompt,
             std::shared_ptr<const CompletionOptions> options, uint64_t seed);

  // How many tokens await a forward pass. 0 once the sequence is finished.
  int64_t uncomputed() const;

  // The first `count` of them. It advances nothing, so a failed pass can be retried.
  Decoder::TokenChunk chunk(int64_t count);

  // Consumes that chunk's logits, and samples after the last. If it throws, nothing has changed.
  void advance(const Decoder::TokenChunk& chunk, const at::Tensor& logits);

  // Both cover the output since the last take_completion().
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
  Detokenizer raw_detokenizer_;  // ignores stops, whose tokens need offsets too
  TextStream text_;
  SequenceCache cache_;  // allocated lazily, so queued sequences hold none
  int64_t cached_ = 0;
  bool has_sampled_ = false;
};

}  // namespace braid
