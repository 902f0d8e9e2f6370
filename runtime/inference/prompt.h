#pragma once

#include <ostream>

#include "runtime/hugging_face/tokenizer.h"

namespace braid {

// A model's tokens as a person gives and sees them: text if they are bytes, and otherwise ids.
class TokenSpeller {
 public:
  TokenSpeller(const Tokenizer& tokenizer, int64_t vocab);

  // How many tokens, from the first, can be spelt.
  int64_t choices() const { return is_text_ ? std::min(vocab_, Tokenizer::kByteValues) : vocab_; }

  // Never empty: without a prompt, the start of a line or of a document. Throws InputError.
  std::vector<int64_t> read_prompt(const std::string& prompt) const;

  bool ends_text(int64_t token) const { return std::ranges::count(end_tokens_, token) > 0; }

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
