#pragma once

#include "kernels/gemm/grouped_gemm.h"
#include "parallel/layer_context.h"

namespace braid {

// One micro-batch's all-to-all: it takes a row for each of a token's picks to the rank that holds
// that expert, and back. There the rows lie by expert, and within an expert by sender, with no
// padding. All expert ranks must call. With several, making one waits for the device.
class TokenDispatcher {
 public:
  // `expert_ids` are int64 [tokens, picks], among all the `experts`.
  TokenDispatcher(const at::Tensor& expert_ids, int64_t experts, const LayerContext& context);

  // Of this rank's experts.
  const GroupOffsets& groups() const { return *groups_; }

  // How many rows this rank gives out, which is what it would get if the load were even.
  int64_t rows_sent() const { return order_.numel(); }

  // To the experts: from [tokens, width], or from a number for each pick.
  Arriving dispatch_tokens(const at::Tensor& tokens) const;
  Arriving dispatch_weights(const at::Tensor& per_slot) const;

  // Back. What arrives is in the order in which it was sent, for places() to index.
  Arriving combine(const at::Tensor& rows) const;

  // Int64 [tokens, picks].
  const at::Tensor& row_map() const { return row_map_; }

 private:
  // Rows that go to, or have come from, one expert and one rank. Two ranks list theirs in one
  // order.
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
  at::Tensor order_;    // the flat picks, sorted by expert
  at::Tensor row_map_;  // its inverse
  Side sent_;
  Side received_;
  std::unique_ptr<GroupOffsets> groups_;
};

}  // namespace braid
