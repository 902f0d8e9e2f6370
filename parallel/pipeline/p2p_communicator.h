#pragma once

#include <map>
#include <span>

#include "parallel/comm/partitioned_tensor.h"
#include "parallel/pipeline/action.h"
#include "parallel/pipeline/stage.h"

namespace braid {

// Carries one step's activations and gradients between a stage and its neighbours. Each tensor rank
// sends only its slice. Unless the sequence is split anyway, the receivers then gather the slices.
class P2PCommunicator {
 public:
  P2PCommunicator(const Stage& stage, std::span<const Batch> batches);

  // Leaves `tensor` for that send to take.
  void queue_send(const Action& send, const at::Tensor& tensor);

  // Starts one exchange. With overlap, it does not wait.
  void post(std::span<const Action> transfers);

  // Waits for what that receive brings. Undefined if none was posted.
  at::Tensor wait_receive(const Action& receive);

  // Call between computations. A send gets one computation to finish in, and then is waited for, so
  // that its memory is freed.
  void wait_old_sends();

  void finish();

 private:
  using MessageKey = std::tuple<Action::Kind, int, int64_t>;
  struct Message {
    PartitionedTensor contents;
    std::shared_ptr<Pending> exchange;
  };

  static MessageKey key_of(const Action& action) {
    return {action.kind, action.chunk, action.micro_batch};
  }
  PartitionedTensor receive_buffer(const Action& receive) const;

  const Stage& stage_;
  const Mesh& mesh_;
  std::span<const Batch> batches_;
  const Communicator& scatter_group_;  // the ranks that have a boundary's tensor in common
  std::map<MessageKey, Message> messages_;
  std::vector<Message> new_sends_;
  std::vector<Message> old_sends_;
};

}  // namespace braid
