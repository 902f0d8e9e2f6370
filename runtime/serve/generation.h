#pragma once

#include "runtime/inference/prompt.h"
#include "runtime/inference/sampling.h"

namespace braid {

using TokenIds = std::vector<int64_t>;

// What is asked for each prompt of a request.
struct CompletionOptions {
  int64_t max_tokens = 0;  // fewer are drawn if the context ends first
  Sampling sampling;       // but for the seed
  std::vector<TokenIds> stops;
  bool echo = false;
  std::optional<int64_t> logprobs;  // how many of the likeliest to list; absent: no scores at all
};

// Log-probabilities are the model's own, over its whole vocabulary, whatever the sampling is.
struct TokenScore {
  float own;
  std::vector<std::pair<int64_t, float>> likeliest;
};

struct Completion {
  TokenIds tokens;  // the prompt's, and then all that were drawn
  size_t prompt_length;
  std::vector<TokenScore> scores;  // of the last so many tokens
  size_t stop_length = 0;          // of the stop, or the end of a text, with which it ends

  bool has_stopped() const { return stop_length > 0; }
};

// One prompt on its way to a Completion, a piece at a time.
class Generation {
 public:
  // The prompt is not empty, and fits the context. The decoder and the speller must outlive it.
  Generation(const Decoder& decoder, const TokenSpeller& speller, TokenIds prompt,
             std::shared_ptr<const CompletionOptions> options, uint64_t seed);

  // The tokens that the decoder can be given now. None once it is done.
  int64_t unread() const;

  // The first `count` of those. Asking changes nothing, so a pass that has failed can be repeated.
  Decoder::Piece piece(int64_t count);

  // Goes on from that piece's rows of logits. If it throws, nothing has changed.
  void advance(const Decoder::Piece& piece, const at::Tensor& logits);

  Completion take_completion() { return std::move(completion_); }

 private:
  bool scores_prompt() const { return options_->echo && options_->logprobs; }
  void append(int64_t token);

  const Decoder* decoder_;
  const TokenSpeller* speller_;
  std::shared_ptr<const CompletionOptions> options_;
  Sampling sampling_;
  int64_t full_length_;
  Completion completion_;
  at::Tensor cache_;  // made when it is first needed, so that a queue holds none
  int64_t cached_ = 0;
};

}  // namespace braid
