#include "parallel/expert/dispatch.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/searchsorted.h>

namespace braid {

void Dispatch::Side::add(int rank, int64_t count) {
  if (count > 0) parcels.push_back({rank, {rows, rows + count}});
  rows += count;
}

Dispatch::Dispatch(const at::Tensor& picks, int64_t experts, const LayerContext& context)
    : ranks_(context.mesh.expert()), overlap_(context.overlap) {
  const auto [sorted, order] =
      picks.flatten().sort(/*stable=*/true, /*dim=*/0, /*descending=*/false);
  order_ = order;
  places_ = at::empty_like(order)
                .scatter_(0, order, at::arange(order.numel(), order.options()))
                .view_as(picks);
  const at::Tensor ends = at::searchsorted(sorted, at::arange(experts, sorted.options()),
                                           /*out_int32=*/true, /*right=*/true);
  if (ranks_.size() > 1) {
    plan(ends, context.mesh.watchers());
  } else {
    groups_ = std::make_unique<RowGroups>(ends);
  }
}

void Dispatch::plan(const at::Tensor& ends, const Watchers& watchers) {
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
    given_.add(holder, count(ranks_.rank(), expert));
    if (holder != ranks_.rank()) continue;
    for (int rank = 0; rank < ranks_.size(); ++rank) taken_.add(rank, count(rank, expert));
    held_ends.push_back(static_cast<int32_t>(taken_.rows));
  }
  groups_ = std::make_unique<RowGroups>(held_ends, ends.device());
}

Arriving Dispatch::send_tokens(const at::Tensor& tokens) const {
  return exchange(tokens.index_select(0, order_.div(places_.size(1), "trunc")), given_, taken_);
}

Arriving Dispatch::send_numbers(const at::Tensor& by_pick) const {
  return exchange(by_pick.flatten().index_select(0, order_), given_, taken_);
}

Arriving Dispatch::send_back(const at::Tensor& rows) const {
  return exchange(rows, taken_, given_);
}

// A transfer for each parcel puts it straight in its place, which saves sorting the rows again.
Arriving Dispatch::exchange(const at::Tensor& rows, const Side& from, const Side& to) const {
  if (ranks_.size() == 1) return Arriving(rows);
  Shape shape = rows.sizes().vec();
  shape.front() = to.rows;
  const at::Tensor room = rows.new_empty(shape);
  std::vector<Transfer> transfers;
  const auto post = [&](Transfer::Direction direction, const Side& side, const at::Tensor& whole) {
    std::vector<at::Tensor> staying;
    for (const auto& [rank, run] : side.parcels) {
      at::Tensor part = whole.slice(0, run.begin, run.end);
      rank == ranks_.rank() ? staying.push_back(std::move(part))
                            : transfers.push_back({direction, rank, std::move(part)});
    }
    return staying;
  };
  const std::vector<at::Tensor> targets = post(Transfer::Direction::receive, to, room);
  const std::vector<at::Tensor> sources = post(Transfer::Direction::send, from, rows);
  Pending pending = ranks_.exchange(std::move(transfers));
  for (size_t i = 0; i < sources.size(); ++i) targets[i].copy_(sources[i]);
  return Arriving(room, std::move(pending), overlap_);
}

}  // namespace braid
