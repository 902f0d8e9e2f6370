#include "runtime/inference/conversation.h"

namespace braid {
namespace {

Json chat_message(const char* role, const std::string& content) {
  return {{"role", role}, {"content", content}};
}

}  // namespace

Conversation::Conversation(Decoder& decoder, Codec& codec, Options options)
    : codec_(codec), options_(std::move(options)), context_(decoder.context()), cache_(decoder) {
  start_afresh();
}

Conversation::Ending Conversation::answer(const std::string& question, const Show& show) {
  Json messages = messages_;
  messages.push_back(chat_message("user", question));
  std::optional<TokenIds> prompt = codec_.encode_chat(messages, context_);
  if (!prompt || std::ssize(*prompt) >= context_) return Ending::no_room;
  if (prompt->empty()) throw InputError("the chat template gives no text");
  std::string said;
  const Ending ending = draw(std::move(*prompt), [&](const std::string& text) {
    said += text;
    return show(text);
  });
  messages.push_back(chat_message("assistant", said));
  messages_ = std::move(messages);
  return ending;
}

void Conversation::start_afresh() {
  messages_ = Json::array();
  if (options_.system) messages_.push_back(chat_message("system", *options_.system));
}

Conversation::Ending Conversation::draw(TokenIds tokens, const Show& show) {
  const Sampling sampling = options_.sampling.with_seed(options_.sampling.seed, tokens);
  const int64_t room = context_ - std::ssize(tokens);
  TextStream text(Detokenizer(codec_.table()), codec_.own_stops());
  bool is_wanted = true;
  for (int64_t left = std::min(room, options_.max_tokens); left > 0 && is_wanted; --left) {
    const at::Tensor logits = cache_.logits_after(tokens).slice(0, 0, codec_.choices());
    tokens.push_back(choose_token(logits, sampling, std::ssize(tokens)));
    is_wanted = show(text.add(tokens.back()));
    if (text.has_stopped()) return Ending::stop;
  }
  show(text.finish());
  if (!is_wanted) return Ending::interrupted;
  return room <= options_.max_tokens ? Ending::context_full : Ending::max_tokens;
}

}  // namespace braid
