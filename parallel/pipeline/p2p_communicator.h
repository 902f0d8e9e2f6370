#pragma once

#include <map>
#include <span>

#include "parallel/comm/partitioned_tensor.h"
#include "parallel/pipeline/action.h"
#include "parallel/pipeline/stage.h"

namespace braid {

// Sends and receives one step's activations and gradients between pipeline stages. Each tensor rank
// sends a slice, which the receivers all-gather unless sequence parallelism is on (Megatron's
// scatter/gather optimisation).
class P2PCommunicator {
 public:
  P2PCommunicator(const Stage& stage, std::span<const Batch> batches);

  // Stores `tensor` until post() sends it.
  void queue_send(const Action& send, const at::Tensor& tensor);

  // Starts one exchange. With overlap, it does not wait.
  void post(std::span<const Action> transfers);

  // Returns the received tensor; undefined if no such receive was posted.
  at::Tensor wait_receive(const Action& receive);

  // Call between computations. Each send overlaps one, and is then waited for, to free its memory.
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
  const Communicator& scatter_group_;  // the ranks that split each message
  std::map<MessageKey, Message> messages_;
  std::vector<Message> new_sends_;
  std::vector<Message> old_sends_;
};

}  // namespace braid
