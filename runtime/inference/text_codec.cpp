#include "runtime/inference/text_codec.h"

#include <algorithm>
#include <charconv>

#include "utils/error.h"

namespace braid {
namespace {

// JSON carries only UTF-8, so bytes go to and from the helper in hexadecimal.
std::string to_hex(const std::string& bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string digits;
  digits.reserve(2 * bytes.size());
  for (const unsigned char byte : bytes) {
    digits += kDigits[byte / 16];
    digits += kDigits[byte % 16];
  }
  return digits;
}

std::string from_hex(const std::string& digits) {
  std::string bytes;
  for (size_t i = 0; i + 1 < digits.size(); i += 2) {
    unsigned char byte = 0;
    std::from_chars(&digits[i], &digits[i + 2], byte, 16);
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

TokenTable table_of(const Json& entries, int64_t vocab) {
  const std::map<std::string, TokenTable::Kind> kinds{{"text", TokenTable::Kind::text},
                                                      {"byte", TokenTable::Kind::byte_fallback},
                                                      {"special", TokenTable::Kind::hidden}};
  std::vector<TokenTable::Token> tokens(vocab);
  for (const Json& entry : entries) {
    if (const int64_t id = entry.at(0); id < vocab)
      tokens[id] = {kinds.at(entry.at(1)), from_hex(entry.at(2)), from_hex(entry.at(3))};
  }
  return TokenTable(std::move(tokens));
}

std::unique_ptr<HelperProcess> start_helper(const Tokenizer& tokenizer) {
  auto helper = std::make_unique<HelperProcess>("codec", "tokenizing text");
  Json files = Json::object();
  for (const auto& [name, bytes] : tokenizer.files) files[name] = to_hex(bytes);
  helper->send({{"files", std::move(files)}});
  return helper;
}

}  // namespace

TextCodec::Model TextCodec::Model::of(const SavedModel& saved, TensorReader& reader) {
  return {saved.read_tokenizer(reader), saved.model.vocab, saved.model.end_of_text};
}

bool TextCodec::Model::is_of_bytes() const {
  return tokenizer.is_of_bytes(vocab) &&
         tokenizer.object_in("tokenizer.json").value("added_tokens", SortedJson()).empty();
}

bool TextCodec::Model::operator==(const Model& other) const {
  return vocab == other.vocab && end_of_text == other.end_of_text &&
         tokenizer.files == other.tokenizer.files;
}

TextCodec::TextCodec(Model model, Form wanted)
    : model_(std::move(model)),
      is_bytes_(model_.is_of_bytes()),
      start_tokens_(is_bytes_ ? TokenIds{'\n'} : model_.tokenizer.special_tokens("bos_token_id")),
      table_(table_for(wanted)) {
  std::erase_if(start_tokens_, [&](int64_t token) { return token < 0 || token >= model_.vocab; });
  for (const int64_t token : model_.tokenizer.special_tokens("eos_token_id"))
    eos_stops_.tokens.push_back({token});
  if (eos_stops_.tokens.empty() && model_.end_of_text)
    eos_stops_.tokens.push_back({*model_.end_of_text});
}

TokenTable TextCodec::table_for(Form wanted) {
  if (wanted == Form::ids) return TokenTable::of_ids(model_.vocab);
  if (is_bytes_) return TokenTable::of_bytes(model_.vocab);
  why_no_text_ = concat("this model's ", counted(model_.vocab, "token"),
                        " are not bytes, and it has no tokenizer, so it takes only token ids");
  if (!model_.tokenizer.has_vocabulary()) return TokenTable::of_ids(model_.vocab);
  try {
    TokenTable table = table_of(call_helper({{"ask", "token_table"}}).at("tokens"), model_.vocab);
    why_no_text_.reset();
    return table;
  } catch (const std::runtime_error& error) {
    why_no_text_ = error.what();
    return TokenTable::of_ids(model_.vocab);
  }
}

int64_t TextCodec::sampled_vocab() const {
  return is_bytes_ && table_.is_text() ? std::min(model_.vocab, Tokenizer::kByteValues)
                                       : model_.vocab;
}

void TextCodec::require_text() const {
  if (why_no_text_) throw InputError(*why_no_text_);
}

std::optional<TokenIds> TextCodec::encode(const std::string& text, int64_t limit) {
  require_text();
  if (!is_bytes_)
    return tokens_in(call_helper({{"ask", "encode"}, {"text", text}, {"limit", limit}}));
  TokenIds tokens(text.size());
  std::ranges::transform(text, tokens.begin(), [](unsigned char byte) { return byte; });
  return within_vocabulary(std::move(tokens));
}

std::optional<TokenIds> TextCodec::encode_chat(const Json& messages, int64_t limit,
                                               const Json& tools, const Json& variables) {
  require_text();
  return tokens_in(call_helper({{"ask", "encode_chat"},
                                {"messages", messages},
                                {"tools", tools},
                                {"variables", variables},
                                {"limit", limit}}));
}

void TextCodec::require_chat() {
  require_text();
  call_helper({{"ask", "check_template"}});
}

Json TextCodec::call_helper(const Json& request) {
  Json reply;
  try {
    if (!helper_) helper_ = start_helper(model_.tokenizer);
    helper_->send(request);
    reply = helper_->receive();
  } catch (const std::exception&) {
    helper_.reset();
    throw;
  }
  if (reply.contains("refusal")) throw InputError(reply.at("refusal").get<std::string>());
  return reply;
}

std::optional<TokenIds> TextCodec::tokens_in(const Json& reply) const {
  const Json& ids = reply.at("ids");
  return ids.is_null() ? std::nullopt : std::optional(within_vocabulary(ids.get<TokenIds>()));
}

TokenIds TextCodec::within_vocabulary(TokenIds tokens) const {
  const auto beyond = std::ranges::find_if(tokens, [&](int64_t id) { return id >= model_.vocab; });
  if (beyond == tokens.end()) return tokens;
  throw InputError("the text has token ", *beyond, ", and the model's token ids are from 0 to ",
                   model_.vocab - 1);
}

}  // namespace braid
