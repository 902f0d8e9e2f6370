#include "runtime/serve/requests.h"

#include "runtime/config/value_types.h"

namespace braid {
namespace {

constexpr int64_t kDefaultMaxTokens = 16;
constexpr int64_t kMaxTopLogprobs = 20;
constexpr int64_t kMaxChoices = 128;
constexpr size_t kMaxStops = 64;
constexpr int64_t kMaxReplyLogprobs = 1 << 19;  // building a reply blocks other clients
constexpr const char* kContextExceededCode = "context_length_exceeded";

// A value's location in a request: the field "prompt", and the name "prompt[2]".
struct FieldPath {
  std::string field;
  std::string name;
};

// Turns the codec's InputError into a BadRequest.
template <class Use>
auto with_codec(const FieldPath& path, Use use) {
  try {
    return use();
  } catch (const InputError& error) {
    throw BadRequest(path.field, concat(path.name, ": ", error.what()));
  }
}

// From an id or a list of ids.
TokenIds read_ids(const Json& value, const ServedModel& model, const FieldPath& path) {
  const int64_t vocab = model.decoder.vocab();
  TokenIds tokens;
  for (const Json& id : value.is_array() ? value : Json::array({value})) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= static_cast<uint64_t>(vocab)) {
      throw BadRequest(path.field,
                       concat(path.name, " has ", id.is_null() ? "null" : shown_value(id),
                              ", and the model's token ids are from 0 to ", vocab - 1));
    }
    tokens.push_back(id);
  }
  return tokens;
}

// `tokens` is absent if there were too many to count. `room` is reserved for the output.
TokenIds fitting_prompt(std::optional<TokenIds> tokens, const ServedModel& model,
                        const FieldPath& path, int64_t room) {
  const int64_t context = model.decoder.max_model_len();
  if (tokens && tokens->empty()) throw BadRequest(path.field, path.name + " is empty");
  if (tokens && std::ssize(*tokens) + room <= context) return std::move(*tokens);
  throw BadRequest(path.field,
                   concat(path.name, " has ",
                          tokens ? counted(std::ssize(*tokens), "token") : "far too many tokens",
                          room > 0 ? concat(" and max_tokens is ", room) : "",
                          ", but the model's context is ", counted(context, "token")),
                   kContextExceededCode);
}

TokenIds read_one_prompt(const Json& value, const ServedModel& model, const std::string& name,
                         int64_t room) {
  const FieldPath path{"prompt", name};
  if (value.is_array()) return fitting_prompt(read_ids(value, model, path), model, path, room);
  if (!value.is_string()) {
    throw BadRequest(path.field, concat(name, " is ", shown_value(value),
                                        ", but must be text or a list of token ids"));
  }
  const auto& text = value.get_ref<const std::string&>();
  const auto encode = [&] { return model.codec->encode(text, model.decoder.max_model_len()); };
  return fitting_prompt(text.empty() ? model.codec->start_tokens() : with_codec(path, encode),
                        model, path, room);
}

void check_count(const std::string& field, size_t count, size_t max) {
  if (count <= max) return;
  throw BadRequest(
      field, concat("there are ", count, field == "n" ? " samples" : " prompts",
                    ", and this server holds ", max, " at once; send fewer, or raise its --queue"));
}

std::vector<TokenIds> read_prompts(const Json& value, const ServedModel& model, size_t max,
                                   int64_t room) {
  if (!value.is_array() || value.empty() || value.front().is_number())
    return {read_one_prompt(value, model, "prompt", room)};
  check_count("prompt", value.size(), max);
  std::vector<TokenIds> prompts(value.size());
  for (size_t i = 0; i < value.size(); ++i)
    prompts[i] = read_one_prompt(value[i], model, concat("prompt[", i, "]"), room);
  return prompts;
}

// A special token is not in the text, so a stop that names one stands for its id.
void add_text_stop(const std::string& text, const TextCodec& codec, Stops& stops) {
  if (text.empty()) return;
  with_codec({"stop", "stop"}, [&] { codec.require_text(); });
  if (const auto token = codec.table().special_token(text)) stops.tokens.push_back({*token});
  stops.texts.push_back(text);
}

Stops read_stops(const Json& value, const ServedModel& model) {
  const Json list = value.is_array() || value.is_null() ? value : Json::array({value});
  if (list.size() > kMaxStops)
    throw BadRequest("stop", concat("there are ", list.size(), " stops; the most is ", kMaxStops));
  Stops stops = model.codec->eos_stops();
  for (const Json& stop : list) {
    if (stop.is_string()) {
      add_text_stop(stop, *model.codec, stops);
    } else if (TokenIds ids = read_ids(stop, model, {"stop", "stop"}); !ids.empty()) {
      stops.tokens.push_back(std::move(ids));
    }
  }
  return stops;
}

std::optional<uint64_t> read_seed(Json seed) {
  if (seed.is_null()) return {};
  if (seed.is_number_float()) {  // as 1.0
    if (const auto whole = value_types::Integer{INT64_MIN, INT64_MAX}.read(seed)) seed = *whole;
  }
  if (seed.is_number_integer()) return seed.get<uint64_t>();
  throw BadRequest::invalid("seed", seed, "a whole number of 64 bits");
}

// The other keys of stream_options are safe to ignore.
bool read_include_usage(const Json& options) {
  if (options.is_null()) return false;
  const Json wanted = options.is_object() ? options.value("include_usage", Json()) : Json(0);
  if (wanted.is_null() || wanted.is_boolean()) return wanted == true;
  throw BadRequest::invalid("stream_options", options, R"(as {"include_usage": true})");
}

// The fields that completions and chats share.
CompletionRequest read_sampling(RequestFields& fields, const ServedModel& model) {
  constexpr double kMaxTemperature = 1000;
  for (const char* name : {"frequency_penalty", "presence_penalty"}) fields.allow_only(name, 0);
  fields.allow_only("logit_bias", Json::object());
  return {.samples = static_cast<size_t>(fields.integer("n", 1, kMaxChoices).value_or(1)),
          .options = {.sampling = {.temperature = fields.number("temperature", kMaxTemperature, 1),
                                   .top_p = fields.number("top_p", 1, 1)},
                      .stops = read_stops(fields.take("stop"), model)},
          .seed = read_seed(fields.take("seed")),
          .streams = fields.flag("stream"),
          .streams_usage = read_include_usage(fields.take("stream_options"))};
}

void check_size_of_reply(const CompletionRequest& request, int64_t context, size_t max_prompts) {
  check_count("n", request.prompts.size() * request.samples, max_prompts);
  const CompletionOptions& options = request.options;
  if (!options.logprobs) return;
  int64_t scores = 0;
  for (const TokenIds& prompt : request.prompts) {
    const int64_t shown_tokens = options.max_tokens + (options.echo ? std::ssize(prompt) : 0);
    scores += std::min(shown_tokens, context) * (*options.logprobs + 1);
  }
  scores *= static_cast<int64_t>(request.samples);
  if (scores <= kMaxReplyLogprobs) return;
  throw BadRequest("logprobs",
                   concat("the reply could hold ", with_commas(scores),
                          " log-probabilities, and the most is ", with_commas(kMaxReplyLogprobs),
                          "; send fewer prompts, or lower logprobs or max_tokens"));
}

std::optional<int64_t> read_chat_logprobs(RequestFields& fields) {
  const bool is_wanted = fields.flag("logprobs");
  const int64_t listed = fields.integer("top_logprobs", 0, kMaxTopLogprobs).value_or(0);
  if (listed > 0 && !is_wanted)
    throw BadRequest("top_logprobs", "top_logprobs needs logprobs to be true");
  return is_wanted ? std::optional(listed) : std::nullopt;
}

// There is no constrained decoding, so a tool call can be neither forced nor limited to one.
Json read_tools(RequestFields& fields) {
  Json tools = fields.take("tools");
  if (!tools.is_null() && !tools.is_array()) throw BadRequest::invalid("tools", tools, "a list");
  fields.allow_only("parallel_tool_calls", true);
  const Json choice = fields.take("tool_choice");
  if (choice == "none") return {};
  if (choice.is_null() || choice == "auto") return tools;
  throw BadRequest("tool_choice",
                   R"(a tool call cannot be forced; make tool_choice "auto" or "none")",
                   "unsupported_value");
}

}  // namespace

CompletionRequest read_completion_request(RequestFields& fields, const ServedModel& model,
                                          size_t max_prompts) {
  const Json prompt = fields.take("prompt");
  const std::optional<int64_t> max_tokens = fields.integer("max_tokens", 0, INT32_MAX);
  CompletionRequest request = read_sampling(fields, model);
  request.options.max_tokens = max_tokens.value_or(kDefaultMaxTokens);
  request.options.echo = fields.flag("echo");
  request.options.logprobs = fields.integer("logprobs", 0, kMaxTopLogprobs);
  fields.allow_only("best_of", request.samples);
  fields.allow_only("suffix", "");
  fields.reject_unknown();
  request.prompts = read_prompts(prompt, model, max_prompts, max_tokens.value_or(0));
  check_size_of_reply(request, model.decoder.max_model_len(), max_prompts);
  return request;
}

CompletionRequest read_chat_request(RequestFields& fields, const ServedModel& model,
                                    size_t max_prompts) {
  const Json messages = fields.take("messages");
  if (!messages.is_array() || messages.empty())
    throw BadRequest::invalid("messages", messages, "a list of one message or more");
  std::optional<int64_t> max_tokens = fields.integer("max_tokens", 1, INT32_MAX);
  if (const auto newer = fields.integer("max_completion_tokens", 1, INT32_MAX)) max_tokens = newer;
  CompletionRequest request = read_sampling(fields, model);
  request.options.is_chat = true;
  request.options.logprobs = read_chat_logprobs(fields);
  const Json tools = read_tools(fields);
  const Json variables = fields.take("chat_template_kwargs");
  if (!variables.is_null() && !variables.is_object())
    throw BadRequest::invalid("chat_template_kwargs", variables, "an object");
  fields.allow_only("response_format", {{"type", "text"}});
  fields.allow_only("store", false);
  fields.take("metadata");
  fields.reject_unknown();
  const int64_t context = model.decoder.max_model_len();
  const FieldPath path{"messages", "the conversation"};
  const auto encode = [&] { return model.codec->encode_chat(messages, context, tools, variables); };
  const TokenIds& prompt = request.prompts.emplace_back(
      fitting_prompt(with_codec(path, encode), model, path, max_tokens.value_or(0)));
  if (std::ssize(prompt) == context)
    throw BadRequest(path.field, path.name + " fills the model's context", kContextExceededCode);
  request.options.max_tokens = max_tokens.value_or(context - std::ssize(prompt));
  check_size_of_reply(request, context, max_prompts);
  return request;
}

std::vector<TokenIds> read_saliency_request(RequestFields& fields, const ServedModel& model,
                                            size_t max_prompts) {
  const Json prompt = fields.take("prompt");
  fields.reject_unknown();
  std::vector<TokenIds> prompts = read_prompts(prompt, model, max_prompts, 0);
  if (std::ranges::any_of(prompts, [](const TokenIds& tokens) { return tokens.size() < 2; }))
    throw BadRequest("prompt", "a prompt needs two tokens or more: the last is the one explained");
  return prompts;
}

}  // namespace braid
