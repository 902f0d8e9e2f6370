#pragma once

#include <functional>

#include "runtime/inference/prefix_cache.h"
#include "runtime/inference/sampling.h"
#include "runtime/inference/text_codec.h"

namespace braid {

// A multi-turn chat. Each turn renders the whole history with the chat template, as a server would.
class Conversation {
 public:
  struct Options {
    std::optional<std::string> system;
    SamplingParams sampling;
    int64_t max_tokens = INT64_MAX;  // of an answer
  };

  enum class FinishReason : uint8_t {
    stop,
    interrupted,
    max_tokens,
    context_full,
    no_room,  // the prompt fills the context; the turn is dropped
  };

  // Called with the new text after each token. Returns whether to continue.
  using OnText = std::function<bool(const std::string& text)>;

  // The decoder and the codec must outlive it.
  Conversation(Decoder& decoder, TextCodec& codec, Options options);

  // Throws what the codec throws, and then drops the turn.
  FinishReason answer(const std::string& question, const OnText& on_text);

  // Forgets all but the system message.
  void reset();

 private:
  FinishReason generate(TokenIds tokens, const OnText& on_text);

  TextCodec& codec_;
  Options options_;
  int64_t max_model_len_;
  PrefixCache cache_;
  Json messages_;
};

}  // namespace braid
