#include "runtime/inference/prompt.h"

#include <algorithm>
#include <charconv>

#include "utils/error.h"

namespace braid {

TokenSpeller::TokenSpeller(const Tokenizer& tokenizer, int64_t vocab)
    : vocab_(vocab),
      is_text_(tokenizer.is_of_bytes(vocab)),
      start_tokens_(tokenizer.special_tokens("bos_token_id")),
      end_tokens_(tokenizer.special_tokens("eos_token_id")) {}

std::vector<int64_t> TokenSpeller::read_prompt(const std::string& prompt) const {
  std::vector<int64_t> tokens;
  if (is_text_) {
    for (const unsigned char byte : prompt.empty() ? "\n" : prompt) tokens.push_back(byte);
  } else {
    tokens = read_ids(prompt);
    if (tokens.empty()) tokens = start_tokens_;
  }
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

void TokenSpeller::write(int64_t token, std::ostream& stream) {
  constexpr int64_t kFirstBeyondAscii = 0x80;
  constexpr int64_t kFirstLeadByte = 0xc0;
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
