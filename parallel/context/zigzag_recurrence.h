#pragma once

#include "kernels/deltanet/delta_rule.h"
#include "parallel/comm/communicator.h"

namespace braid {

// Context parallelism for a recurrent layer. Each Zigzag chunk of each sample is a sequence of its
// own, and what it needs of the earlier ones is as large at any length: a few inputs, and a state.
// No rank waits for another's scan: each finds what its chunks do to a state, and all-gathers that.
// All context ranks must call. On one rank, the sequences are the samples.
class ZigzagRecurrence {
 public:
  explicit ZigzagRecurrence(const Communicator& ranks) : ranks_(ranks) {}

  int64_t sequences(int64_t samples) const { return ranks_.size() > 1 ? 2 * samples : samples; }

  // The `tokens` rows before each of the [sequences, length, width] inputs, with zeros before a
  // sample's first. Undefined if there can be none.
  at::Tensor history(const at::Tensor& inputs, int64_t tokens) const;

  // Adds the gradient of that to the inputs'.
  void history_backward(const at::Tensor& of_history, const at::Tensor& of_inputs) const;

  // Empty on one rank. Backward's is `reversed`.
  StatePassing state_passing(bool is_reversed) const;

 private:
  int chunks() const { return 2 * ranks_.size(); }
  // The place in a sample of this rank's front chunk (0) or back chunk (1).
  int own_chunk(int half) const { return half == 0 ? ranks_.rank() : chunks() - 1 - ranks_.rank(); }

  // From [sequences, ...] to [ranks, samples, 2, ...]; and that one's [samples, ...] of one chunk.
  at::Tensor all_gather(const at::Tensor& own) const;
  at::Tensor of_chunk(const at::Tensor& all, int chunk) const;

  at::Tensor first_states(const StateMap& own, bool is_reversed) const;

  const Communicator& ranks_;
};

}  // namespace braid
