#pragma once

#include <array>

#include "runtime/model/attention.h"

namespace braid {

// One sequence's states in the Gated DeltaNet layers, whose size is fixed. Unlike a KV cache, a
// state cannot be cut back. So there are two: a pass reads one and writes the other, and can be
// repeated if it fails.
class RecurrentCache {
 public:
  RecurrentCache(int64_t layers, const DeltaNetShape& shape, at::TensorOptions options);

  // The most tokens, up to `tokens`, that a pass can go on from.
  int64_t resumable(int64_t tokens) const;

  // Around a pass that goes on from `past` tokens, which must be resumable.
  void begin_pass(int64_t past);
  RecurrentSequence of_layer(int64_t layer, int64_t query_len) const;
  void end_pass(int64_t query_len) { lengths_.at(1 - read_) = lengths_.at(read_) + query_len; }

 private:
  at::Tensor states_;  // these two are [2, layers, ...]
  at::Tensor histories_;
  std::array<int64_t, 2> lengths_{};  // the tokens that each has seen. 0: it is not in use
  int read_ = 0;
};

// What the Decoder keeps of one sequence. Copies share it.
struct SequenceCache {
  // [layers that are not linear, tokens, width]. A row is the keys and the values, or their latent.
  at::Tensor kv;
  std::shared_ptr<RecurrentCache> recurrent;  // null without linear layers

  int64_t capacity() const { return kv.defined() ? kv.size(1) : 0; }
  // How many can stay if only the first `tokens` of those cached are still right.
  int64_t reusable(int64_t tokens) const {
    return recurrent ? recurrent->resumable(tokens) : tokens;
  }
};

}  // namespace braid
