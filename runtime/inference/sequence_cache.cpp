#include "runtime/inference/sequence_cache.h"

#include <ATen/ops/empty.h>

namespace braid {

RecurrentCache::RecurrentCache(int64_t layers, const DeltaNetShape& shape,
                               at::TensorOptions options)
    : states_(
          at::empty({2, layers, shape.heads.values, shape.heads.key_size, shape.heads.value_size},
                    options.dtype(at::kFloat))),
      histories_(at::empty({2, layers, shape.taps - 1, shape.heads.qkv_width()}, options)) {}

int64_t RecurrentCache::resumable(int64_t tokens) const {
  const auto fitting = [&](int64_t length) { return length <= tokens ? length : 0; };
  return std::max(fitting(lengths_[0]), fitting(lengths_[1]));
}

void RecurrentCache::begin_pass(int64_t past) {
  require(resumable(past) == past, "a recurrent state cannot be cut back");
  read_ = lengths_[1] == past ? 1 : 0;
  lengths_.at(read_) = past;
  lengths_.at(1 - read_) = 0;
  if (past > 0) return;
  states_[read_].zero_();
  histories_[read_].zero_();
}

RecurrentSequence RecurrentCache::of_layer(int64_t layer, int64_t query_len) const {
  const auto state = [&](int which) {
    return RecurrentState{states_[which][layer], histories_[which][layer]};
  };
  return {state(read_), state(1 - read_), query_len};
}

}  // namespace braid
