#include "runtime/inference/token_table.h"

#include <algorithm>
#include <bit>
#include <iomanip>
#include <unordered_set>
#include <utility>

#include "runtime/hugging_face/tokenizer.h"
#include "utils/json_text.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr std::string_view kIdName = "token_id:";

bool continues_character(unsigned char byte) { return std::countl_one(byte) == 1; }

size_t characters_in(const std::string& bytes) {
  return bytes.size() - std::ranges::count_if(bytes, continues_character);
}

std::string as_utf8(const std::string& bytes) {
  const auto is_ascii = [](unsigned char byte) { return std::countl_one(byte) == 0; };
  return std::ranges::all_of(bytes, is_ascii) ? bytes : valid_utf8(bytes);
}

// The offset of an incomplete final UTF-8 character, or else the end.
size_t end_of_whole_characters(const std::string& bytes) {
  constexpr size_t kLongestCharacter = 4;
  for (size_t length = 1; length <= std::min(bytes.size(), kLongestCharacter - 1); ++length) {
    const unsigned char byte = bytes[bytes.size() - length];
    if (continues_character(byte)) continue;
    return bytes.size() - (std::cmp_greater(std::countl_one(byte), length) ? length : 0);
  }
  return bytes.size();
}

std::string name_for(const std::string& bytes) {
  if (as_utf8(bytes) == bytes) return bytes;
  std::string name = "bytes:";
  for (const unsigned char byte : bytes)
    name += concat("\\x", std::hex, std::setfill('0'), std::setw(2), static_cast<int>(byte));
  return name;
}

}  // namespace

TokenTable::TokenTable(std::vector<Token> tokens)
    : tokens_(std::move(tokens)), names_(tokens_.size()) {
  std::unordered_set<std::string> taken{""};
  // Of two tokens with the same text, the one that a tokenizer would emit gets the name.
  for (const Kind kind : {Kind::hidden, Kind::text, Kind::byte_fallback}) {
    for (int64_t id = 0; id < std::ssize(tokens_); ++id) {
      if (tokens_[id].kind != kind) continue;
      const std::string name = name_for(tokens_[id].bytes);
      const bool is_free = !name.starts_with(kIdName) && taken.insert(name).second;
      names_[id] = is_free ? name : concat(kIdName, id);
      if (is_free && kind == Kind::hidden) special_tokens_[name] = id;
    }
  }
}

TokenTable TokenTable::of_bytes(int64_t vocab) {
  std::vector<Token> tokens(vocab);
  for (int64_t id = 0; id < std::min(vocab, Tokenizer::kByteValues); ++id) {
    const std::string byte(1, static_cast<char>(id));
    tokens[id] = {Kind::text, byte, byte};
  }
  return TokenTable(std::move(tokens));
}

TokenTable TokenTable::of_ids(int64_t vocab) {
  TokenTable table;
  table.is_text_ = false;
  for (int64_t id = 0; id < vocab; ++id) {
    const std::string& name = table.names_.emplace_back(std::to_string(id));
    table.tokens_.push_back({Kind::text, ' ' + name, name});
  }
  return table;
}

std::optional<int64_t> TokenTable::special_token(const std::string& text) const {
  const auto found = special_tokens_.find(text);
  return found != special_tokens_.end() ? std::optional(found->second) : std::nullopt;
}

Detokenizer::Detokenizer(const TokenTable& table, std::span<const int64_t> before)
    : table_(&table), has_begun_(table.is_text() && std::ranges::any_of(before, [&](int64_t token) {
                                   return table[token].kind != TokenTable::Kind::hidden;
                                 })) {}

std::string Detokenizer::add(int64_t token) {
  const TokenTable::Token& spelt = (*table_)[token];
  last_offset_ = characters_ + held_characters_;
  if (spelt.kind == TokenTable::Kind::hidden) return "";
  const bool is_fallback = spelt.kind == TokenTable::Kind::byte_fallback;
  std::string run = is_fallback == (fallback_run_ > 0) ? "" : finish();
  const std::string& bytes = std::exchange(has_begun_, true) ? spelt.bytes : spelt.at_start;
  const bool goes_on = held_characters_ > 0 && !bytes.empty() && continues_character(bytes.front());
  last_offset_ = characters_ + held_characters_ - (goes_on ? 1 : 0);
  held_ += bytes;
  held_characters_ += characters_in(bytes);
  if (is_fallback) {
    ++fallback_run_;
    return run;
  }
  const size_t end = end_of_whole_characters(held_);
  const std::string whole = counted(as_utf8(held_.substr(0, end)));
  held_characters_ = characters_in(held_.erase(0, end));
  return run + whole;
}

// One bad byte in a run of byte fallback has each of its bytes replaced.
std::string Detokenizer::finish() {
  std::string text = as_utf8(held_);
  if (fallback_run_ > 0 && text != held_)
    text = join(std::vector<std::string>(fallback_run_, "\uFFFD"), "");
  held_.clear();
  held_characters_ = fallback_run_ = 0;
  return counted(std::move(text));
}

std::string Detokenizer::tentative_text() const { return as_utf8(held_) == held_ ? held_ : ""; }

std::string Detokenizer::counted(std::string text) {
  characters_ += characters_in(text);
  return text;
}

}  // namespace braid
