#pragma once

#include "kernels/gemm/grouped_gemm.h"
#include "parallel/layer_context.h"

namespace braid {

// A row for each token and choice: [rows, width] values, and perhaps a float weight for each.
struct ExpertRows {
  at::Tensor values;
  at::Tensor weights;
};

// The result of an all-to-all. get() must be called, once.
class [[nodiscard]] ArrivingRows {
 public:
  // `order`, if defined, permutes the rows once they have arrived.
  ArrivingRows(ExpertRows rows, Pending pending, at::Tensor order)
      : rows_(std::move(rows)), pending_(std::move(pending)), order_(std::move(order)) {}

  ExpertRows get();

 private:
  ExpertRows rows_;
  Pending pending_;
  at::Tensor order_;
};

// One micro-batch's MoE all-to-all, as Megatron's token dispatcher: sends each token to its top-k
// experts' ranks, and back, in one message to each. The local experts get their rows sorted by
// expert, then by sender, without padding. All expert ranks must call. With several, construction
// syncs with the device.
class TokenDispatcher {
 public:
  // `expert_ids` are int64 [tokens, top_k], and global.
  TokenDispatcher(const at::Tensor& expert_ids, int64_t experts, const LayerContext& context);

  // The local experts' rows.
  const GroupOffsets& groups() const { return *groups_; }

  // tokens * top_k, which is also the number of rows received under an even load.
  int64_t rows_sent() const { return order_.numel(); }

  // [tokens, width] activations, and [tokens, top_k] weights, which may be undefined.
  ArrivingRows dispatch(const at::Tensor& tokens, const at::Tensor& weights = {}) const;

  // Returns rows to their senders, in the order sent. The caller unpermutes them by row_map().
  ArrivingRows combine(ExpertRows rows) const;

  // int64 [tokens, top_k]: the sent row for each token and choice.
  const at::Tensor& row_map() const { return row_map_; }

 private:
  // Where each rank's rows begin, and then the total.
  using Offsets = std::vector<int64_t>;

  void plan(const at::Tensor& ends, const Watchers& watchers);
  ArrivingRows all_to_all(const ExpertRows& rows, const Offsets& from, const Offsets& to,
                          const at::Tensor& order) const;

  const Communicator& ranks_;
  bool overlap_;
  at::Tensor order_;    // argsort of the flat expert_ids
  at::Tensor row_map_;  // its inverse
  Offsets sent_{0};
  Offsets received_{0};
  at::Tensor by_expert_;  // these two permute the received rows, if there is any need
  at::Tensor by_sender_;
  std::unique_ptr<GroupOffsets> groups_;
};

}  // namespace braid
