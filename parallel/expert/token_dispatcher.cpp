#include "parallel/expert/token_dispatcher.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/searchsorted.h>

namespace braid {

void TokenDispatcher::Side::add(int rank, int64_t count) {
  if (count > 0) segments.push_back({rank, {rows, rows + count}});
  rows += count;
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
  const auto count = [table = all.accessor<int32_t, 2>()](int rank, int64_t expert) {
    return table[rank][expert] - (expert > 0 ? table[rank][expert - 1] : 0);
  };
  const int64_t held = divide(experts, ranks_.size());
  std::vector<int32_t> held_ends;
  for (int64_t expert = 0; expert < experts; ++expert) {
    const auto holder = static_cast<int>(expert / held);
    sent_.add(holder, count(ranks_.rank(), expert));
    if (holder != ranks_.rank()) continue;
    for (int rank = 0; rank < ranks_.size(); ++rank) received_.add(rank, count(rank, expert));
    held_ends.push_back(static_cast<int32_t>(received_.rows));
  }
  groups_ = std::make_unique<GroupOffsets>(held_ends, ends.device());
}

Arriving TokenDispatcher::dispatch_tokens(const at::Tensor& tokens) const {
  return exchange(tokens.index_select(0, order_.div(row_map_.size(1), "trunc")), sent_, received_);
}

Arriving TokenDispatcher::dispatch_weights(const at::Tensor& per_slot) const {
  return exchange(per_slot.flatten().index_select(0, order_), sent_, received_);
}

Arriving TokenDispatcher::combine(const at::Tensor& rows) const {
  return exchange(rows, received_, sent_);
}

// One transfer for each segment lands it in place, which saves a second permutation.
Arriving TokenDispatcher::exchange(const at::Tensor& rows, const Side& from, const Side& to) const {
  if (ranks_.size() == 1) return Arriving(rows);
  Shape shape = rows.sizes().vec();
  shape.front() = to.rows;
  const at::Tensor received = rows.new_empty(shape);
  std::vector<Transfer> transfers;
  const auto post = [&](Transfer::Direction direction, const Side& side, const at::Tensor& whole) {
    std::vector<at::Tensor> staying;
    for (const auto& [rank, run] : side.segments) {
      at::Tensor part = whole.slice(0, run.begin, run.end);
      rank == ranks_.rank() ? staying.push_back(std::move(part))
                            : transfers.push_back({direction, rank, std::move(part)});
    }
    return staying;
  };
  const std::vector<at::Tensor> targets = post(Transfer::Direction::receive, to, received);
  const std::vector<at::Tensor> sources = post(Transfer::Direction::send, from, rows);
  Pending pending = ranks_.exchange(std::move(transfers));
  for (size_t i = 0; i < sources.size(); ++i) targets[i].copy_(sources[i]);
  return Arriving(received, std::move(pending), overlap_);
}

}  // namespace braid
