#include "parallel/pipeline/courier.h"

#include "parallel/tensor/stream.h"

namespace braid {

Courier::Courier(const Stage& stage, std::span<const Batch> batches)
    : stage_(stage),
      mesh_(stage.context().mesh),
      batches_(batches),
      sharers_(Stream(stage.context()).is_split() ? mesh_.alone() : mesh_.tensor()) {}

void Courier::hand_in(const Action& send, const at::Tensor& tensor) {
  parcels_.emplace(address_of(send), Parcel{{tensor, sharers_}});
}

PartitionedTensor Courier::room_for(const Action& receive) const {
  const Batch& batch = batches_[receive.micro_batch];
  return PartitionedTensor::empty(receive.is_with_next() ? stage_.output_shape(receive.chunk, batch)
                                                         : stage_.input_shape(receive.chunk, batch),
                                  at::device(mesh_.device()).dtype(stage_.context().dtype),
                                  sharers_);
}

void Courier::post(std::span<const Action> transfers) {
  const Communicator& ring = mesh_.pipeline();
  const auto exchange = std::make_shared<Pending>();
  std::vector<Transfer> messages;
  for (const Action& action : transfers) {
    if (!action.is_send()) parcels_.emplace(address_of(action), Parcel{room_for(action)});
    Parcel& parcel = parcels_.at(address_of(action));
    parcel.exchange = exchange;
    messages.push_back({action.is_send() ? Transfer::Direction::send : Transfer::Direction::receive,
                        (ring.rank() + (action.is_with_next() ? 1 : ring.size() - 1)) % ring.size(),
                        parcel.contents.local_data()});
    if (action.is_send()) new_sends_.push_back(parcels_.extract(address_of(action)).mapped());
  }
  *exchange = ring.exchange(std::move(messages));
  if (stage_.pipeline().overlap) return;
  exchange->wait();
  new_sends_.clear();
}

at::Tensor Courier::collect(const Action& receive) {
  const auto parcel = parcels_.extract(address_of(receive));
  if (parcel.empty()) return {};
  parcel.mapped().exchange->wait();
  return parcel.mapped().contents.full(stage_.context().scratch);
}

void Courier::settle_old_sends() {
  for (const Parcel& sent : old_sends_) sent.exchange->wait();
  old_sends_ = std::exchange(new_sends_, {});
}

void Courier::finish() {
  while (!old_sends_.empty() || !new_sends_.empty()) settle_old_sends();
}

}  // namespace braid
