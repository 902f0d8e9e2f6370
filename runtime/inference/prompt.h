#pragma once

#include <ostream>
#include <span>

#include "runtime/hugging_face/tokenizer.h"

namespace braid {

// A model's tokens as a person gives and sees them: text if they are bytes, and otherwise ids.
class TokenSpeller {
 public:
  // `end_of_text` serves if the tokenizer names none.
  TokenSpeller(const Tokenizer& tokenizer, int64_t vocab, std::optional<int64_t> end_of_text = {});

  bool is_text() const { return is_text_; }

  // What stands for an empty prompt: the start of a line or of a document, if the model has one.
  const std::vector<int64_t>& start_tokens() const { return start_tokens_; }

  // How many tokens, from the first, can be spelt.
  int64_t choices() const { return is_text_ ? std::min(vocab_, Tokenizer::kByteValues) : vocab_; }

  // Never empty. Throws InputError.
  std::vector<int64_t> read_prompt(const std::string& prompt) const;

  bool ends_text(int64_t token) const { return std::ranges::count(end_tokens_, token) > 0; }

  // No two tokens have the same. Outside ASCII, a byte's is as "bytes:\xe9".
  std::string name_of(int64_t token) const;

  // What is not UTF-8 is replaced.
  struct Spelt {
    std::string text;
    std::vector<size_t> offsets;  // for each token, of the character that it begins or is part of
  };
  Spelt spell(std::span<const int64_t> tokens) const;

  // Text is held back until its character is known to have ended, and what is not UTF-8 is
  // replaced.
  void write(int64_t token, std::ostream& stream);
  void finish(std::ostream& stream);

 private:
  std::vector<int64_t> read_ids(std::string prompt) const;
  void flush(std::ostream& stream);

  int64_t vocab_;
  bool is_text_;
  std::vector<int64_t> start_tokens_;
  std::vector<int64_t> end_tokens_;
  std::string held_;
  bool has_written_ = false;
};

}  // namespace braid
