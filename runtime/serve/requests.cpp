#include "runtime/serve/requests.h"

#include <cmath>

#include "runtime/config/value_types.h"

namespace braid {
namespace {

constexpr int64_t kUsualMaxTokens = 16;
constexpr int64_t kMostListed = 20;
constexpr size_t kMostStops = 64;
constexpr size_t kMostKeys = 300;         // of an object, whose reading takes their square
constexpr int64_t kMostScores = 1 << 19;  // in one reply, which other clients wait to be built
constexpr const char* kPastContext = "context_length_exceeded";

// Lists and objects may be large, so they are only named.
std::string shown(const Json& value) {
  if (value.is_string()) return excerpt(value);
  return value.is_structured() ? concat("an ", value.type_name()) : value.dump();
}

// Each is taken once, and what is left over is refused. A null counts as absent.
class Fields {
 public:
  explicit Fields(const std::string& body) {
    if (const std::optional<std::string> flaw = json_flaw(body, kMostKeys))
      throw BadRequest("", "the body: " + *flaw);
    object_ = Json::parse(body, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
    if (!object_.is_object()) throw BadRequest("", "the body must be a JSON object");
    take("model");  // there is only one
    take("user");
  }

  Json take(const std::string& name) {
    known_.push_back(name);
    return object_.contains(name) ? std::exchange(object_[name], nullptr) : Json();
  }

  std::optional<int64_t> whole(const std::string& name, int64_t most) {
    const Json value = take(name);
    if (value.is_null()) return {};
    if (is_within(value, static_cast<double>(most)) && value == std::floor(value.get<double>()))
      return value.get<int64_t>();
    throw misfit(name, value, concat("a whole number from 0 to ", most));
  }

  double real(const std::string& name, double most, double usual) {
    const Json value = take(name);
    if (value.is_null()) return usual;
    if (is_within(value, most)) return value;
    throw misfit(name, value, concat("a number from 0 to ", most));
  }

  bool flag(const std::string& name) {
    const Json value = take(name);
    if (value.is_null() || value.is_boolean()) return value == true;
    throw misfit(name, value, "true or false");
  }

  // Clients send some of OpenAI's fields even when they ask nothing by them.
  void allow_only(const std::string& name, const Json& idle) {
    if (!object_.contains(name) || object_[name].is_null()) return;
    if (std::exchange(object_[name], nullptr) == idle) return;
    throw BadRequest(name,
                     concat(name, " is not supported; leave it out, or make it ", idle.dump()),
                     "unsupported_value");
  }

  void refuse_the_rest() const {
    for (const auto& [name, value] : object_.items()) {
      if (value.is_null()) continue;
      throw BadRequest(
          name, concat(excerpt(name), " is not supported. The fields are: ", join(known_, ", ")),
          "unsupported_parameter");
    }
  }

  static BadRequest misfit(const std::string& name, const Json& value, std::string_view wanted) {
    return {name, concat(name, " is ", shown(value), ", but must be ", wanted)};
  }

 private:
  static bool is_within(const Json& value, double most) {
    return value.is_number() && value.get<double>() >= 0 && value.get<double>() <= most;
  }

  Json object_;
  std::vector<std::string> known_;
};

// From text, an id or a list of ids. `place` is as in "prompt[2]".
TokenIds read_tokens(const Json& value, const ServedModel& model, const std::string& field,
                     const std::string& place) {
  const int64_t vocab = model.decoder.vocab();
  TokenIds tokens;
  const auto add = [&](const Json& id) {
    if (!id.is_number_unsigned() || id.get<uint64_t>() >= static_cast<uint64_t>(vocab)) {
      throw BadRequest(field, concat(place, " has ", shown(id),
                                     ", and the model's token ids are from 0 to ", vocab - 1));
    }
    tokens.push_back(id);
  };
  if (value.is_string()) {
    const auto& text = value.get_ref<const std::string&>();
    if (!text.empty() && !model.speller.is_text()) {
      throw BadRequest(
          field,
          concat(place, " is text, but this model's ", counted(vocab, "token"),
                 " are not bytes, and Braid runs no tokenizer. Give token ids, as in [1, 2, 3]"));
    }
    for (const unsigned char byte : text) add(byte);
  } else if (value.is_array()) {
    std::ranges::for_each(value, add);
  } else {
    add(value);
  }
  return tokens;
}

// `room` is for the tokens that will follow.
TokenIds read_one_prompt(const Json& value, const ServedModel& model, const std::string& place,
                         int64_t room) {
  if (!value.is_string() && !value.is_array()) {
    throw BadRequest("prompt", concat(place, " is ", value.is_null() ? "missing" : shown(value),
                                      ", but must be text or a list of token ids"));
  }
  TokenIds tokens = read_tokens(value, model, "prompt", place);
  if (value.is_string() && tokens.empty()) tokens = model.speller.start_tokens();
  if (tokens.empty()) throw BadRequest("prompt", place + " is empty");
  const int64_t context = model.decoder.context();
  if (std::ssize(tokens) + room <= context) return tokens;
  throw BadRequest("prompt",
                   concat(place, " has ", counted(std::ssize(tokens), "token"),
                          room > 0 ? concat(" and max_tokens is ", room) : "",
                          ", but the model's context is ", counted(context, "token")),
                   kPastContext);
}

std::vector<TokenIds> read_prompts(const Json& value, const ServedModel& model, size_t most,
                                   int64_t room) {
  if (!value.is_array() || value.empty() || value.front().is_number())
    return {read_one_prompt(value, model, "prompt", room)};
  if (value.size() > most) {
    throw BadRequest("prompt",
                     concat("there are ", value.size(), " prompts, and this server holds ", most,
                            " at once; send fewer, or raise its --queue"));
  }
  std::vector<TokenIds> prompts(value.size());
  for (size_t i = 0; i < value.size(); ++i)
    prompts[i] = read_one_prompt(value[i], model, concat("prompt[", i, "]"), room);
  return prompts;
}

std::vector<TokenIds> read_stops(const Json& value, const ServedModel& model) {
  if (value.is_null()) return {};
  const Json list = value.is_array() ? value : Json::array({value});
  if (list.size() > kMostStops)
    throw BadRequest("stop", concat("there are ", list.size(), " stops; the most is ", kMostStops));
  std::vector<TokenIds> stops(list.size());
  for (size_t i = 0; i < list.size(); ++i) stops[i] = read_tokens(list[i], model, "stop", "stop");
  std::erase_if(stops, [&](const TokenIds& stop) {
    return stop.empty() || std::ssize(stop) > model.decoder.context();  // it could never match
  });
  return stops;
}

void check_size_of_reply(const CompletionRequest& request, int64_t context) {
  const CompletionOptions& options = request.options;
  if (!options.logprobs) return;
  int64_t scores = 0;
  for (const TokenIds& prompt : request.prompts) {
    const int64_t shown_tokens = options.max_tokens + (options.echo ? std::ssize(prompt) : 0);
    scores += std::min(shown_tokens, context) * (*options.logprobs + 1);
  }
  if (scores <= kMostScores) return;
  throw BadRequest(
      "logprobs",
      concat("the reply could hold ", with_commas(scores), " log-probabilities, and the most is ",
             with_commas(kMostScores), "; send fewer prompts, or lower logprobs"));
}

}  // namespace

CompletionRequest read_completion_request(const std::string& body, const ServedModel& model,
                                          size_t most_prompts) {
  constexpr double kHottest = 1000;
  Fields fields(body);
  const Json prompt = fields.take("prompt");
  const std::optional<int64_t> max_tokens = fields.whole("max_tokens", INT32_MAX);
  Json seed = fields.take("seed");
  if (seed.is_number_float()) {  // as 1.0
    if (const auto whole = value_types::Integer{INT64_MIN, INT64_MAX}.read(seed)) seed = *whole;
  }
  if (!seed.is_null() && !seed.is_number_integer())
    throw Fields::misfit("seed", seed, "a whole number of 64 bits");
  CompletionOptions options{.max_tokens = max_tokens.value_or(kUsualMaxTokens),
                            .sampling = {.temperature = fields.real("temperature", kHottest, 1),
                                         .top_p = fields.real("top_p", 1, 1)},
                            .stops = read_stops(fields.take("stop"), model),
                            .echo = fields.flag("echo"),
                            .logprobs = fields.whole("logprobs", kMostListed)};
  for (const char* name : {"n", "best_of"}) fields.allow_only(name, 1);
  for (const char* name : {"frequency_penalty", "presence_penalty"}) fields.allow_only(name, 0);
  fields.allow_only("logit_bias", Json::object());
  fields.allow_only("stream", false);
  fields.allow_only("suffix", "");
  fields.refuse_the_rest();
  CompletionRequest request{read_prompts(prompt, model, most_prompts, max_tokens.value_or(0)),
                            std::move(options),
                            seed.is_null() ? std::nullopt : std::optional(seed.get<uint64_t>())};
  check_size_of_reply(request, model.decoder.context());
  return request;
}

std::vector<TokenIds> read_saliency_request(const std::string& body, const ServedModel& model,
                                            size_t most_prompts) {
  Fields fields(body);
  const Json prompt = fields.take("prompt");
  fields.refuse_the_rest();
  std::vector<TokenIds> prompts = read_prompts(prompt, model, most_prompts, 0);
  if (std::ranges::any_of(prompts, [](const TokenIds& tokens) { return tokens.size() < 2; }))
    throw BadRequest("prompt", "a prompt needs two tokens or more: the last is the one explained");
  return prompts;
}

}  // namespace braid
