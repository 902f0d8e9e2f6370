#include "runtime/serve/replies.h"

#include "utils/host.h"

namespace braid {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json token_names(std::span<const int64_t> tokens, const TokenSpeller& speller) {
  Json names = Json::array();
  for (const int64_t token : tokens) names.push_back(speller.name_of(token));
  return names;
}

// The first token of a prompt follows nothing, so it has no score.
Json logprobs_json(std::span<const int64_t> tokens, const std::vector<TokenScore>& scores,
                   const TokenSpeller& speller) {
  const size_t unscored = tokens.size() - scores.size();
  Json own(unscored, nullptr);
  Json likeliest(unscored, nullptr);
  for (size_t i = 0; i < scores.size(); ++i) {
    Json listed = Json::object();
    for (const auto& [token, logprob] : scores[i].likeliest)
      listed[speller.name_of(token)] = logprob;
    listed[speller.name_of(tokens[unscored + i])] = scores[i].own;
    own.push_back(scores[i].own);
    likeliest.push_back(std::move(listed));
  }
  return {{"tokens", token_names(tokens, speller)},
          {"token_logprobs", std::move(own)},
          {"top_logprobs", std::move(likeliest)},
          {"text_offset", speller.spell(tokens).offsets}};
}

Json choice_json(size_t index, const Completion& completion, const CompletionOptions& options,
                 const TokenSpeller& speller) {
  const auto tokens =
      std::span(completion.tokens).subspan(options.echo ? 0 : completion.prompt_length);
  return {
      {"index", index},
      {"text", speller.spell(tokens.first(tokens.size() - completion.stop_length)).text},
      {"token_ids", TokenIds(tokens.begin(), tokens.end())},
      {"logprobs", options.logprobs ? logprobs_json(tokens, completion.scores, speller) : Json()},
      {"finish_reason", completion.has_stopped() ? "stop" : "length"}};
}

}  // namespace

Reply error_reply(int status, const std::string& message, const std::string& field,
                  const std::string& code) {
  const char* type = status < 500 ? "invalid_request_error" : "server_error";
  if (status == 429) type = "rate_limit_error";
  const Json error{{"message", message},
                   {"type", type},
                   {"param", text_or_null(field)},
                   {"code", text_or_null(code)}};
  return Reply::json({{"error", error}}, status);
}

Json step_json(const ServedModel& model) { return model.step ? Json(*model.step) : Json(); }

Json models_json(const std::string& name, const ServedModel& model) {
  const Json entry{{"id", name},
                   {"object", "model"},
                   {"created", static_cast<int64_t>(model.loaded_at)},
                   {"owned_by", "braid"},
                   {"step", step_json(model)},
                   {"context", model.decoder.context()},
                   {"vocab", model.decoder.vocab()},
                   {"takes_text", model.speller.is_text()}};
  return {{"object", "list"}, {"data", Json::array({entry})}};
}

Json heading_json(const std::string& id, const std::string& object, const std::string& name,
                  const ServedModel& model) {
  return {{"id", id},
          {"object", object},
          {"created", static_cast<int64_t>(unix_time())},
          {"model", name},
          {"step", step_json(model)}};
}

Json completions_json(const std::vector<TaskResult>& results, const CompletionOptions& options,
                      const TokenSpeller& speller) {
  Json choices = Json::array();
  size_t given = 0;
  size_t total = 0;
  for (const TaskResult& result : results) {
    const auto& completion = std::get<Completion>(result);
    choices.push_back(choice_json(choices.size(), completion, options, speller));
    given += completion.prompt_length;
    total += completion.tokens.size();
  }
  return {
      {"choices", std::move(choices)},
      {"usage",
       {{"prompt_tokens", given}, {"completion_tokens", total - given}, {"total_tokens", total}}}};
}

Json saliencies_json(const std::vector<TaskResult>& results, const TokenSpeller& speller) {
  Json data = Json::array();
  for (const TaskResult& result : results) {
    const auto& saliency = std::get<Saliency>(result);
    data.push_back({{"index", data.size()},
                    {"tokens", token_names(saliency.tokens, speller)},
                    {"token_ids", saliency.tokens},
                    {"saliency", saliency.effects},
                    {"logprob", saliency.logprob}});
  }
  return {{"data", std::move(data)}};
}

}  // namespace braid
