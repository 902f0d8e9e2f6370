#pragma once

#include "runtime/inference/decoder.h"

namespace braid {

// A key/value cache for a text that changes at its end, as a conversation does from turn to turn.
class PrefixCache {
 public:
  explicit PrefixCache(Decoder& decoder) : decoder_(decoder) {}

  // Float [vocab] on the CPU. `text` is not empty, and fits the context. Only the tokens from where
  // it differs from the last one are read.
  at::Tensor logits_after(std::span<const int64_t> text);

 private:
  Decoder& decoder_;
  at::Tensor cache_;
  std::vector<int64_t> cached_;
};

}  // namespace braid
