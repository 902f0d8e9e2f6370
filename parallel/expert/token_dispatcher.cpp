#include "parallel/expert/token_dispatcher.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/searchsorted.h>

#include "utils/upload.h"

namespace braid {
namespace {

ExpertRows permuted(ExpertRows rows, const at::Tensor& order) {
  for (at::Tensor* tensor : {&rows.values, &rows.weights}) {
    if (tensor->defined() && order.defined()) *tensor = tensor->index_select(0, order);
  }
  return rows;
}

}  // namespace

ExpertRows ArrivingRows::get() {
  pending_.wait();
  return permuted(std::move(rows_), order_);
}

TokenDispatcher::TokenDispatcher(const at::Tensor& expert_ids, int64_t experts,
                                 const LayerContext& context)
    : ranks_(context.mesh.expert()), overlap_(context.overlap) {
  const auto [sorted, order] =
      expert_ids.flatten().sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  order_ = order;
  row_map_ = at::empty_like(order)
                 .scatter_(0, order, at::arange(order.numel(), order.options()))
                 .view_as(expert_ids);
  const at::Tensor ends = at::searchsorted(sorted, at::arange(experts, sorted.options()),
                                           /*out_int32=*/true, /*right=*/true);
  if (ranks_.size() > 1) {
    plan(ends, context.mesh.watchers());
  } else {
    groups_ = std::make_unique<GroupOffsets>(ends);
  }
}

void TokenDispatcher::plan(const at::Tensor& ends, const Watchers& watchers) {
  const int64_t experts = ends.numel();
  at::Tensor all = ends.new_empty({ranks_.size(), experts});
  ranks_.all_gather(all, ends).wait();
  watchers.during({.axis = Axis::expert, .operation = "sizes"}, [&] { all = all.cpu(); });
  // How many of a rank's rows go to the experts before `expert`.
  const auto before = [table = all.accessor<int32_t, 2>()](int rank, int64_t expert) -> int64_t {
    return expert > 0 ? table[rank][expert - 1] : 0;
  };
  const int64_t held = divide(experts, ranks_.size());
  const int64_t first = ranks_.rank() * held;
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    sent_.push_back(before(ranks_.rank(), (rank + 1) * held));
    received_.push_back(received_.back() + before(rank, first + held) - before(rank, first));
  }
  std::vector<int32_t> held_ends(held);
  for (int rank = 0; rank < ranks_.size(); ++rank) {
    for (int64_t i = 0; i < held; ++i)
      held_ends[i] += static_cast<int32_t>(before(rank, first + i + 1) - before(rank, first));
  }
  groups_ = std::make_unique<GroupOffsets>(held_ends, ends.device());
  if (held == 1) return;  // the rows arrive in order

  const int64_t rows = received_.back();
  std::vector<int32_t> orders(2 * rows);
  int32_t place = 0;
  for (int64_t expert = first; expert < first + held; ++expert) {
    for (int rank = 0; rank < ranks_.size(); ++rank) {
      const int64_t shift = received_[rank] - before(rank, first);
      for (int64_t row = before(rank, expert); row < before(rank, expert + 1); ++row) {
        orders[place] = static_cast<int32_t>(shift + row);
        orders[rows + shift + row] = place++;
      }
    }
  }
  const at::Tensor both = upload(orders, ends.device()).view({2, rows});
  by_expert_ = both[0];
  by_sender_ = both[1];
}

ArrivingRows TokenDispatcher::dispatch(const at::Tensor& tokens, const at::Tensor& weights) const {
  return all_to_all({tokens.index_select(0, order_.div(row_map_.size(1), "trunc")),
                     weights.defined() ? weights.flatten().index_select(0, order_) : weights},
                    sent_, received_, by_expert_);
}

ArrivingRows TokenDispatcher::combine(ExpertRows rows) const {
  return all_to_all(permuted(std::move(rows), by_sender_), received_, sent_, {});
}

ArrivingRows TokenDispatcher::all_to_all(const ExpertRows& rows, const Offsets& from,
                                         const Offsets& to, const at::Tensor& order) const {
  if (ranks_.size() == 1) return {rows, {}, {}};
  std::vector<Transfer> transfers;
  const auto post = [&](const at::Tensor& sent) {
    if (!sent.defined()) return sent;
    Shape shape = sent.sizes().vec();
    shape.front() = to.back();
    at::Tensor received = sent.new_empty(shape);
    for (int rank = 0; rank < ranks_.size(); ++rank) {
      const at::Tensor source = sent.slice(0, from[rank], from[rank + 1]);
      const at::Tensor target = received.slice(0, to[rank], to[rank + 1]);
      if (rank == ranks_.rank()) {
        target.copy_(source);
        continue;
      }
      transfers.push_back({Transfer::Direction::receive, rank, target});
      transfers.push_back({Transfer::Direction::send, rank, source});
    }
    return received;
  };
  const ExpertRows received{post(rows.values), post(rows.weights)};
  Pending pending = ranks_.exchange(std::move(transfers));
  if (!overlap_) pending.wait();
  return {received, std::move(pending), order};
}

}  // namespace braid
