#pragma once

#include "runtime/inference/decoder.h"

namespace braid {

// Prefix caching for one sequence whose tail changes, as a chat's does from turn to turn.
class PrefixCache {
 public:
  explicit PrefixCache(Decoder& decoder) : decoder_(decoder) {}

  // Float [vocab] on the CPU. `text` is not empty, and fits the context. Only the tokens after the
  // prefix shared with the previous call are computed. A model with linear layers computes all
  // again if more than the last chunk has changed.
  at::Tensor logits_after(std::span<const int64_t> text);

 private:
  Decoder& decoder_;
  SequenceCache cache_;
  std::vector<int64_t> cached_;
};

}  // namespace braid
