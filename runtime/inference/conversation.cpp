#include "runtime/inference/conversation.h"

namespace braid {
namespace {

Json chat_message(const char* role, const std::string& content) {
  return {{"role", role}, {"content", content}};
}

}  // namespace

Conversation::Conversation(Decoder& decoder, TextCodec& codec, Options options)
    : codec_(codec),
      options_(std::move(options)),
      max_model_len_(decoder.max_model_len()),
      cache_(decoder) {
  reset();
}

Conversation::FinishReason Conversation::answer(const std::string& question,
                                                const OnText& on_text) {
  Json messages = messages_;
  messages.push_back(chat_message("user", question));
  std::optional<TokenIds> prompt = codec_.encode_chat(messages, max_model_len_);
  if (!prompt || std::ssize(*prompt) >= max_model_len_) return FinishReason::no_room;
  if (prompt->empty()) throw InputError("the chat template gives no text");
  std::string said;
  const FinishReason finish_reason = generate(std::move(*prompt), [&](const std::string& text) {
    said += text;
    return on_text(text);
  });
  messages.push_back(chat_message("assistant", said));
  messages_ = std::move(messages);
  return finish_reason;
}

void Conversation::reset() {
  messages_ = Json::array();
  if (options_.system) messages_.push_back(chat_message("system", *options_.system));
}

Conversation::FinishReason Conversation::generate(TokenIds tokens, const OnText& on_text) {
  const SamplingParams sampling = options_.sampling.with_seed(options_.sampling.seed, tokens);
  const int64_t room = max_model_len_ - std::ssize(tokens);
  TextStream text(Detokenizer(codec_.table()), codec_.eos_stops());
  bool is_wanted = true;
  for (int64_t left = std::min(room, options_.max_tokens); left > 0 && is_wanted; --left) {
    const at::Tensor logits = cache_.logits_after(tokens).slice(0, 0, codec_.sampled_vocab());
    tokens.push_back(sample_token(logits, sampling, std::ssize(tokens)));
    is_wanted = on_text(text.add(tokens.back()));
    if (text.has_stopped()) return FinishReason::stop;
  }
  on_text(text.finish());
  if (!is_wanted) return FinishReason::interrupted;
  return room <= options_.max_tokens ? FinishReason::context_full : FinishReason::max_tokens;
}

}  // namespace braid
