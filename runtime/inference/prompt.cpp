#include "runtime/inference/prompt.h"

#include <algorithm>
#include <charconv>

#include "utils/error.h"

namespace braid {
namespace {

constexpr int64_t kFirstBeyondAscii = 0x80;
constexpr int64_t kFirstLeadByte = 0xc0;

bool continues_character(int64_t byte) {
  return byte >= kFirstBeyondAscii && byte < kFirstLeadByte;
}

}  // namespace

TokenSpeller::TokenSpeller(const Tokenizer& tokenizer, int64_t vocab,
                           std::optional<int64_t> end_of_text)
    : vocab_(vocab),
      is_text_(tokenizer.is_of_bytes(vocab)),
      start_tokens_(is_text_ ? std::vector<int64_t>{'\n'}
                             : tokenizer.special_tokens("bos_token_id")),
      end_tokens_(tokenizer.special_tokens("eos_token_id")) {
  std::erase_if(start_tokens_, [&](int64_t token) { return token < 0 || token >= vocab; });
  if (end_tokens_.empty() && end_of_text) end_tokens_ = {*end_of_text};
}

std::vector<int64_t> TokenSpeller::read_prompt(const std::string& prompt) const {
  std::vector<int64_t> tokens;
  if (is_text_) {
    for (const unsigned char byte : prompt) tokens.push_back(byte);
  } else {
    tokens = read_ids(prompt);
  }
  if (tokens.empty()) tokens = start_tokens_;
  if (tokens.empty()) {
    throw InputError("this model has no token to begin with; give ids, as in --prompt '1 2 3'");
  }
  for (const int64_t token : tokens) {
    if (token >= 0 && token < vocab_) continue;
    throw InputError("--prompt has token ", token, ", and the model's are from 0 to ", vocab_ - 1);
  }
  return tokens;
}

// Apart by spaces or commas, or as a JSON list.
std::vector<int64_t> TokenSpeller::read_ids(std::string prompt) const {
  std::ranges::replace_if(
      prompt, [](char mark) { return mark == ',' || mark == '[' || mark == ']'; }, ' ');
  std::istringstream words(prompt);
  std::vector<int64_t> tokens;
  for (std::string word; words >> word;) {
    const char* const end = word.data() + word.size();
    const auto [stop, error] = std::from_chars(word.data(), end, tokens.emplace_back());
    if (error == std::errc() && stop == end) continue;
    throw InputError(
        "--prompt has ", excerpt(word), ", but this model's ", counted(vocab_, "token"),
        " are not bytes, and Braid runs no tokenizer. Give ids, as in --prompt '1 2 3'");
  }
  return tokens;
}

std::string TokenSpeller::name_of(int64_t token) const {
  if (!is_text_) return std::to_string(token);
  if (token < kFirstBeyondAscii) return {static_cast<char>(token)};
  if (token < Tokenizer::kByteValues) return concat("bytes:\\x", std::hex, token);
  return concat("token_id:", token);
}

TokenSpeller::Spelt TokenSpeller::spell(std::span<const int64_t> tokens) const {
  constexpr int64_t kNeverInText = 0xff;  // stands for the tokens that are no bytes
  Spelt spelt;
  size_t characters = 0;
  for (size_t next = 0; next < tokens.size();) {
    std::string part;
    if (is_text_) {
      do {
        part += static_cast<char>(std::min(tokens[next++], kNeverInText));
      } while (tokens[next - 1] >= kFirstBeyondAscii && next < tokens.size() &&
               continues_character(tokens[next]));
      if (tokens[next - 1] >= kFirstBeyondAscii) part = valid_utf8(part);
    } else {
      part = std::to_string(tokens[next++]);
      if (next < tokens.size()) part += ' ';
    }
    spelt.offsets.resize(next, characters);
    spelt.text += part;
    characters += part.size() - std::ranges::count_if(part, [](unsigned char byte) {
                    return continues_character(byte);
                  });
  }
  return spelt;
}

void TokenSpeller::write(int64_t token, std::ostream& stream) {
  if (token >= kFirstLeadByte) flush(stream);
  held_ +=
      is_text_ ? std::string(1, static_cast<char>(token)) : concat(has_written_ ? " " : "", token);
  has_written_ = true;
  if (!is_text_ || token < kFirstBeyondAscii) flush(stream);
}

void TokenSpeller::finish(std::ostream& stream) {
  held_ += '\n';
  flush(stream);
}

void TokenSpeller::flush(std::ostream& stream) {
  stream << valid_utf8(std::exchange(held_, "")) << std::flush;
}

}  // namespace braid
