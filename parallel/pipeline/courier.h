#pragma once

#include <map>
#include <span>

#include "parallel/comm/partitioned_tensor.h"
#include "parallel/pipeline/action.h"
#include "parallel/pipeline/stage.h"

namespace braid {

// Carries one step's activations and gradients between a stage and its neighbours. Each tensor rank
// sends only its slice. Unless the sequence is split anyway, the receivers then gather the slices.
class Courier {
 public:
  Courier(const Stage& stage, std::span<const Batch> batches);

  // Leaves `tensor` for that send to take.
  void hand_in(const Action& send, const at::Tensor& tensor);

  // Starts one exchange. With overlap, it does not wait.
  void post(std::span<const Action> transfers);

  // Waits for what that receive brings. Undefined if none was posted.
  at::Tensor collect(const Action& receive);

  // Call between computations. A send gets one computation to finish in, and then is waited for, so
  // that its memory is freed.
  void settle_old_sends();

  void finish();

 private:
  using Address = std::tuple<Action::Kind, int, int64_t>;
  struct Parcel {
    PartitionedTensor contents;
    std::shared_ptr<Pending> exchange;
  };

  static Address address_of(const Action& action) {
    return {action.kind, action.chunk, action.micro_batch};
  }
  PartitionedTensor room_for(const Action& receive) const;

  const Stage& stage_;
  const Mesh& mesh_;
  std::span<const Batch> batches_;
  const Communicator& sharers_;  // the ranks that have a boundary's tensor in common
  std::map<Address, Parcel> parcels_;
  std::vector<Parcel> new_sends_;
  std::vector<Parcel> old_sends_;
};

}  // namespace braid
