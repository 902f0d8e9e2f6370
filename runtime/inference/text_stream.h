#pragma once

#include "runtime/inference/token_table.h"

namespace braid {

// Stop token sequences and stop strings, which are cut from the output. None is empty.
struct Stops {
  std::vector<TokenIds> tokens;
  std::vector<std::string> texts;  // which may span tokens, and split them
};

// Streams detokenized text up to the first stop. A possible prefix of a stop is held back until it
// is ruled out.
class TextStream {
 public:
  // `stops` must outlive it.
  TextStream(Detokenizer detokenizer, const Stops& stops)
      : detokenizer_(std::move(detokenizer)), stops_(&stops) {}

  // Both return the newly final text. Do not add tokens once it has stopped.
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
