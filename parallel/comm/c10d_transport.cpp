#include "parallel/comm/c10d_transport.h"

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

namespace braid {
namespace {

c10::intrusive_ptr<c10d::Work> post_transfer(c10d::Backend& backend, const Transfer& transfer) {
  std::vector<at::Tensor> tensors{transfer.tensor};
  return transfer.direction == Transfer::Direction::send
             ? backend.send(tensors, transfer.peer, /*tag=*/0)
             : backend.recv(tensors, transfer.peer, /*tag=*/0);
}

template <class Options>
Options rooted_at(int root) {
  Options options;
  options.rootRank = root;
  return options;
}

c10d::AllreduceOptions reducing_as(const Operation& operation) {
  c10d::AllreduceOptions options;
  options.reduceOp = operation.is_max ? c10d::ReduceOp::MAX : c10d::ReduceOp::SUM;
  return options;
}

}  // namespace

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
  switch (operation.kind) {
    case Operation::Kind::all_reduce:
      return {backend.allreduce(in_place, reducing_as(operation))};
    case Operation::Kind::broadcast:
      return {backend.broadcast(in_place, rooted_at<c10d::BroadcastOptions>(operation.root))};
    case Operation::Kind::reduce:
      return {backend.reduce(in_place, rooted_at<c10d::ReduceOptions>(operation.root))};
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
    works.push_back(post_transfer(backend, transfer));
  }
  return works;
}

std::function<void()> waiter(std::vector<c10::intrusive_ptr<c10d::Work>> works) {
  return [pending = std::move(works)] {
    for (const auto& work : pending) work->wait();
  };
}

}  // namespace braid
