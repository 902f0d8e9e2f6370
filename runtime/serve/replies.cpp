#include "runtime/serve/replies.h"

#include "utils/host.h"

namespace braid {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json token_names(std::span<const int64_t> tokens, const TokenTable& table) {
  Json names = Json::array();
  for (const int64_t token : tokens) names.push_back(table.name_of(token));
  return names;
}

// The first token of a prompt follows nothing, so it has no score.
Json logprobs_json(const Completion& completion, const TokenTable& table) {
  const std::vector<TokenLogprobs>& scores = completion.scores;
  const size_t unscored = completion.tokens.size() - scores.size();
  Json token_logprobs(unscored, nullptr);
  Json top(unscored, nullptr);
  Json top_ids(unscored, nullptr);
  for (size_t i = 0; i < scores.size(); ++i) {
    Json listed = Json::object();
    Json ids = Json::object();
    const auto list = [&](int64_t token, float logprob) {
      listed[table.name_of(token)] = logprob;
      ids[table.name_of(token)] = token;
    };
    for (const auto& [token, logprob] : scores[i].top) list(token, logprob);
    list(completion.tokens[unscored + i], scores[i].logprob);
    top_ids.push_back(std::move(ids));
    token_logprobs.push_back(scores[i].logprob);
    top.push_back(std::move(listed));
  }
  return {{"tokens", token_names(completion.tokens, table)},
          {"token_logprobs", std::move(token_logprobs)},
          {"top_logprobs", std::move(top)},
          {"top_token_ids", std::move(top_ids)},
          {"text_offset", completion.offsets}};
}

Json chat_logprobs_json(const Completion& completion, const TokenTable& table) {
  const auto entry = [&](int64_t token, float logprob) -> Json {
    const std::string& bytes = table[token].bytes;
    return {{"token", table.name_of(token)},
            {"logprob", logprob},
            {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  Json content = Json::array();
  for (size_t i = 0; i < completion.scores.size(); ++i) {
    Json listed = Json::array();
    for (const auto& [token, logprob] : completion.scores[i].top)
      listed.push_back(entry(token, logprob));
    content.push_back(entry(completion.tokens[i], completion.scores[i].logprob));
    content.back()["top_logprobs"] = std::move(listed);
  }
  return {{"content", std::move(content)}};
}

Json finish_reason_json(Completion::FinishReason finish_reason) {
  if (finish_reason == Completion::FinishReason::none) return {};
  return finish_reason == Completion::FinishReason::stop ? "stop" : "length";
}

const char* object_name(bool is_chat, bool streams) {
  if (!is_chat) return "text_completion";
  return streams ? "chat.completion.chunk" : "chat.completion";
}

}  // namespace

Json error_json(int status, const std::string& message, const std::string& field,
                const std::string& code) {
  const char* type = status < 500 ? "invalid_request_error" : "server_error";
  if (status == 429) type = "rate_limit_error";
  const Json error{{"message", message},
                   {"type", type},
                   {"param", text_or_null(field)},
                   {"code", text_or_null(code)}};
  return {{"error", error}};
}

Reply error_reply(int status, const std::string& message, const std::string& field,
                  const std::string& code) {
  return Reply::json(error_json(status, message, field, code), status);
}

Json step_json(const ServedModel& model) { return model.step ? Json(*model.step) : Json(); }

Json models_json(const std::string& name, const ServedModel& model) {
  const Json entry{{"id", name},
                   {"object", "model"},
                   {"created", static_cast<int64_t>(model.loaded_at)},
                   {"owned_by", "braid"},
                   {"step", step_json(model)},
                   {"context", model.decoder.max_model_len()},
                   {"vocab", model.decoder.vocab()},
                   {"takes_text", model.codec->table().is_text()}};
  return {{"object", "list"}, {"data", Json::array({entry})}};
}

Json envelope_json(uint64_t id, const std::string& object, const std::string& name,
                   const ServedModel& model) {
  return {{"id", concat(object.starts_with("chat") ? "chatcmpl-" : "cmpl-", std::hex, id)},
          {"object", object},
          {"created", static_cast<int64_t>(unix_time())},
          {"model", name},
          {"step", step_json(model)}};
}

Json saliencies_json(Json envelope, const std::vector<TaskResult>& results,
                     const TokenTable& table) {
  Json& data = envelope["data"];
  for (const TaskResult& result : results) {
    const auto& saliency = std::get<Saliency>(result);
    data.push_back({{"index", data.size()},
                    {"tokens", token_names(saliency.tokens, table)},
                    {"token_ids", saliency.tokens},
                    {"saliency", saliency.effects},
                    {"logprob", saliency.logprob}});
  }
  return envelope;
}

CompletionWriter::CompletionWriter(const CompletionRequest& request, uint64_t id,
                                   const std::string& name, const ServedModel& model)
    : codec_(model.codec),
      is_chat_(request.options.is_chat),
      has_logprobs_(request.options.logprobs.has_value()),
      streams_(request.streams),
      streams_usage_(request.streams_usage),
      choices_(request.prompts.size() * request.samples),
      envelope_(envelope_json(id, object_name(is_chat_, streams_), name, model)) {
  for (const TokenIds& prompt : request.prompts) prompt_tokens_ += prompt.size();
}

Json CompletionWriter::whole(const std::vector<TaskResult>& results) const {
  Json choices = Json::array();
  size_t generated = 0;
  for (const TaskResult& result : results) {
    const auto& completion = std::get<Completion>(result);
    choices.push_back(choice(choices.size(), completion));
    generated += completion.generated;
  }
  return with_choices(std::move(choices), usage(generated));
}

// Clients join the deltas' strings, so the role is given only once.
std::vector<Json> CompletionWriter::first_chunks() const {
  std::vector<Json> chunks(is_chat_ ? choices_ : 0);
  for (size_t index = 0; index < chunks.size(); ++index) {
    chunks[index] = chunk(index, {});
    chunks[index]["choices"][0]["delta"]["role"] = "assistant";
    chunks[index]["choices"][0]["logprobs"] = nullptr;
  }
  return chunks;
}

Json CompletionWriter::chunk(size_t index, const Completion& part) const {
  return with_choices(Json::array({choice(index, part)}), {});
}

std::vector<Json> CompletionWriter::last_chunks(size_t generated) const {
  std::vector<Json> chunks;
  if (streams_usage_) chunks.push_back(with_choices(Json::array(), usage(generated)));
  return chunks;
}

Json CompletionWriter::choice(size_t index, const Completion& completion) const {
  Json choice{{"index", index}};
  if (!is_chat_) {
    choice["text"] = completion.text;
  } else if (streams_) {
    choice["delta"] = {{"content", completion.text}};
  } else {
    choice["message"] = {{"role", "assistant"}, {"content", completion.text}};
  }
  choice["token_ids"] = completion.tokens;
  const auto describe_scores = is_chat_ ? chat_logprobs_json : logprobs_json;
  choice["logprobs"] = has_logprobs_ ? describe_scores(completion, codec_->table()) : Json();
  choice["finish_reason"] = finish_reason_json(completion.finish_reason);
  return choice;
}

// A Json copies its values when it grows, so the large one is put in last.
Json CompletionWriter::with_choices(Json choices, Json usage) const {
  Json reply = envelope_;
  reply["choices"] = nullptr;
  if (!streams_ || streams_usage_) reply["usage"] = std::move(usage);
  reply["choices"] = std::move(choices);
  return reply;
}

Json CompletionWriter::usage(size_t generated) const {
  return {{"prompt_tokens", prompt_tokens_},
          {"completion_tokens", generated},
          {"total_tokens", prompt_tokens_ + generated}};
}

}  // namespace braid
