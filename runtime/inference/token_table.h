#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace braid {

using TokenIds = std::vector<int64_t>;

// The bytes of each token in the vocabulary, for detokenizing without the tokenizer.
class TokenTable {
 public:
  enum class Kind : uint8_t {
    text,
    byte_fallback,  // as SentencePiece's <0x0A>
    hidden,         // a special token, or a row beyond the tokenizer's size
  };

  struct Token {
    Kind kind = Kind::hidden;
    std::string bytes;     // which need not be whole characters
    std::string at_start;  // the same as a text's first token, where a space may be dropped
  };

  explicit TokenTable(std::vector<Token> tokens);
  static TokenTable of_bytes(int64_t vocab);
  static TokenTable of_ids(int64_t vocab);  // with spaces between them

  bool is_text() const { return is_text_; }
  const Token& operator[](int64_t token) const { return tokens_[token]; }

  // Unique: the token's text or, if that is not UTF-8, like "bytes:\xe9". If that is empty or
  // taken, like "token_id:300".
  const std::string& name_of(int64_t token) const { return names_[token]; }

  std::optional<int64_t> special_token(const std::string& text) const;

 private:
  TokenTable() = default;

  bool is_text_ = true;
  std::vector<Token> tokens_;
  std::vector<std::string> names_;
  std::map<std::string, int64_t> special_tokens_;
};

// Incremental detokenization. It emits whole characters, which join to Hugging Face's `decode`:
// special tokens are skipped, and invalid UTF-8 is replaced.
class Detokenizer {
 public:
  // For a text that goes on from `before`. The table must outlive it.
  explicit Detokenizer(const TokenTable& table, std::span<const int64_t> before = {});

  // Both return the text that no later token can change.
  std::string add(int64_t token);
  std::string finish();

  // The held-back bytes, if they are valid UTF-8. A later byte could still invalidate them.
  std::string tentative_text() const;

  // The index of the character that the last token begins, or is part of.
  size_t last_offset() const { return last_offset_; }

 private:
  std::string counted(std::string text);

  const TokenTable* table_;
  bool has_begun_;
  std::string held_;
  size_t held_characters_ = 0;  // characters begun in held_
  size_t fallback_run_ = 0;     // tokens in held_, if they are byte fallback
  size_t characters_ = 0;       // emitted so far
  size_t last_offset_ = 0;
};

}  // namespace braid
