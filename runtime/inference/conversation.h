#pragma once

#include <functional>

#include "runtime/inference/codec.h"
#include "runtime/inference/prefix_cache.h"
#include "runtime/inference/sampling.h"

namespace braid {

// A chat with a model. Each turn is rendered whole by the chat template, as a server would.
class Conversation {
 public:
  struct Options {
    std::optional<std::string> system;
    Sampling sampling;
    int64_t max_tokens = INT64_MAX;  // of an answer
  };

  enum class Ending : uint8_t {
    stop,
    interrupted,
    max_tokens,
    context_full,
    no_room,  // for any answer, so the turn is forgotten
  };

  // Is called after each token, with the text that is new. Returns whether to go on.
  using Show = std::function<bool(const std::string& text)>;

  // The decoder and the codec must outlive it.
  Conversation(Decoder& decoder, Codec& codec, Options options);

  // Throws as the codec does, and then forgets the turn.
  Ending answer(const std::string& question, const Show& show);

  // Forgets all but the system message.
  void start_afresh();

 private:
  Ending draw(TokenIds tokens, const Show& show);

  Codec& codec_;
  Options options_;
  int64_t context_;
  PrefixCache cache_;
  Json messages_;
};

}  // namespace braid
