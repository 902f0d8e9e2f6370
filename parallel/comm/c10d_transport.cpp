#include "parallel/comm/c10d_transport.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace braid {

c10::intrusive_ptr<c10d::Store> store_for(const Group& group,
                                          const c10::intrusive_ptr<c10d::Store>& store) {
  return c10::make_intrusive<c10d::PrefixStore>(group.name, store);
}

std::vector<c10::intrusive_ptr<c10d::Work>> post(c10d::Backend& backend,
                                                 const Operation& operation) {
  at::Tensor output = operation.output;
  at::Tensor input = operation.input;
  std::vector<at::Tensor> in_place{output};
  std::vector<int64_t> equal_parts;
  const auto reduction = operation.is_max ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM;
  switch (operation.kind) {
    case Operation::Kind::all_reduce:
      return {backend.allreduce(in_place, {.reduceOp = reduction})};
    case Operation::Kind::broadcast:
      return {backend.broadcast(in_place, {.rootRank = operation.root})};
    case Operation::Kind::reduce:
      return {backend.reduce(in_place, {.rootRank = operation.root})};
    case Operation::Kind::all_gather:
      return {backend._allgather_base(output, input)};
    case Operation::Kind::reduce_scatter:
      return {backend._reduce_scatter_base(output, input)};
    case Operation::Kind::all_to_all:
      return {backend.alltoall_base(output, input, equal_parts, equal_parts)};
    case Operation::Kind::exchange:
      break;
  }
  std::vector<c10::intrusive_ptr<c10d::Work>> works;
  works.reserve(operation.transfers.size());
  for (const Transfer& transfer : operation.transfers) {
    std::vector<at::Tensor> tensors{transfer.tensor};
    works.push_back(transfer.direction == Transfer::Direction::send
                        ? backend.send(tensors, transfer.peer, /*tag=*/0)
                        : backend.recv(tensors, transfer.peer, /*tag=*/0));
  }
  return works;
}

std::function<void()> waiter(std::vector<c10::intrusive_ptr<c10d::Work>> works) {
  return [pending = std::move(works)] {
    for (const auto& work : pending) work->wait();
  };
}

}  // namespace braid
