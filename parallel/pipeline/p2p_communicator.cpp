#include "parallel/pipeline/p2p_communicator.h"

#include "parallel/tensor/sequence_parallel_region.h"

namespace braid {

P2PCommunicator::P2PCommunicator(const Stage& stage, std::span<const Batch> batches)
    : stage_(stage),
      mesh_(stage.context().mesh),
      batches_(batches),
      scatter_group_(SequenceParallelRegion(stage.context()).is_split() ? mesh_.alone()
                                                                        : mesh_.tensor()) {}

void P2PCommunicator::queue_send(const Action& send, const at::Tensor& tensor) {
  messages_.emplace(key_of(send), Message{{tensor, scatter_group_}});
}

PartitionedTensor P2PCommunicator::receive_buffer(const Action& receive) const {
  const Batch& batch = batches_[receive.micro_batch];
  return PartitionedTensor::empty(receive.peer_is_next() ? stage_.output_shape(receive.chunk, batch)
                                                         : stage_.input_shape(receive.chunk, batch),
                                  at::device(mesh_.device()).dtype(stage_.context().dtype),
                                  scatter_group_);
}

void P2PCommunicator::post(std::span<const Action> transfers) {
  const Communicator& ring = mesh_.pipeline();
  const auto exchange = std::make_shared<Pending>();
  std::vector<Transfer> operations;
  for (const Action& action : transfers) {
    if (!action.is_send()) messages_.emplace(key_of(action), Message{receive_buffer(action)});
    Message& message = messages_.at(key_of(action));
    message.exchange = exchange;
    operations.push_back(
        {action.is_send() ? Transfer::Direction::send : Transfer::Direction::receive,
         (ring.rank() + (action.peer_is_next() ? 1 : ring.size() - 1)) % ring.size(),
         message.contents.local_data()});
    if (action.is_send()) new_sends_.push_back(messages_.extract(key_of(action)).mapped());
  }
  *exchange = ring.exchange(std::move(operations));
  if (stage_.pipeline().overlap) return;
  exchange->wait();
  new_sends_.clear();
}

at::Tensor P2PCommunicator::wait_receive(const Action& receive) {
  const auto message = messages_.extract(key_of(receive));
  if (message.empty()) return {};
  message.mapped().exchange->wait();
  return message.mapped().contents.full(stage_.context().scratch);
}

void P2PCommunicator::wait_old_sends() {
  for (const Message& sent : old_sends_) sent.exchange->wait();
  old_sends_ = std::exchange(new_sends_, {});
}

void P2PCommunicator::finish() {
  while (!old_sends_.empty() || !new_sends_.empty()) wait_old_sends();
}

}  // namespace braid
