#pragma once

#include "runtime/inference/token_table.h"

namespace braid {

// What ends a text, and is cut from it. None is empty.
struct Stops {
  std::vector<TokenIds> tokens;
  std::vector<std::string> texts;  // which may span tokens, and split them
};

// The text of tokens as they are drawn, up to the first stop. What might be the start of a stop is
// held back until it is known not to be.
class TextStream {
 public:
  // `stops` must outlive it.
  TextStream(Detokenizer detokenizer, const Stops& stops)
      : detokenizer_(std::move(detokenizer)), stops_(&stops) {}

  // Both return the text that is newly settled. Once it has stopped, it takes no more tokens.
  std::string add(int64_t token);
  std::string finish();

  bool has_stopped() const { return has_stopped_; }

 private:
  void decode_all_but(size_t count);
  bool cut_at_text_stop(const std::string& tentative);

  Detokenizer detokenizer_;
  const Stops* stops_;
  TokenIds held_tokens_;
  std::string held_text_;
  bool has_stopped_ = false;
};

}  // namespace braid
