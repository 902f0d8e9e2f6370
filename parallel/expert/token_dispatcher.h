#pragma once

#include "kernels/gemm/grouped_gemm.h"
#include "parallel/layer_context.h"

namespace braid {

// One micro-batch's MoE all-to-all, as Megatron's token dispatcher: sends each token to its top-k
// experts' ranks, and back. Rows arrive sorted by expert, then by sender, without padding. All
// expert ranks must call. With several, construction syncs with the device.
class TokenDispatcher {
 public:
  // `expert_ids` are int64 [tokens, top_k], and global.
  TokenDispatcher(const at::Tensor& expert_ids, int64_t experts, const LayerContext& context);

  // The local experts' rows.
  const GroupOffsets& groups() const { return *groups_; }

  // tokens * top_k, which is also the number of rows received under an even load.
  int64_t rows_sent() const { return order_.numel(); }

  // Permute by expert, and all-to-all: [tokens, width] activations, and [tokens, top_k] weights.
  Arriving dispatch_tokens(const at::Tensor& tokens) const;
  Arriving dispatch_weights(const at::Tensor& per_slot) const;

  // Returns rows to their senders, in the order sent. The caller unpermutes them by row_map().
  Arriving combine(const at::Tensor& rows) const;

  // int64 [tokens, top_k]: the sent row for each token and choice.
  const at::Tensor& row_map() const { return row_map_; }

 private:
  // The rows of one expert and one peer. Sender and receiver list them in the same order.
  struct Segment {
    int rank;
    Interval rows;
  };
  struct Side {
    std::vector<Segment> segments;
    int64_t rows = 0;

    void add(int rank, int64_t count);
  };

  void plan(const at::Tensor& ends, const Watchers& watchers);
  Arriving exchange(const at::Tensor& rows, const Side& from, const Side& to) const;

  const Communicator& ranks_;
  bool overlap_;
  at::Tensor order_;    // argsort of the flat expert_ids
  at::Tensor row_map_;  // its inverse
  Side sent_;
  Side received_;
  std::unique_ptr<GroupOffsets> groups_;
};

}  // namespace braid
