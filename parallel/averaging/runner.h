#pragma once

#include <deque>

#include "parallel/averaging/handshake.h"
#include "parallel/averaging/part_container.h"
#include "parallel/averaging/part_reducer.h"

namespace braid {

// One weighted average of a list of tensors over a group, as hivemind's AllReduceRunner makes it:
// each part goes to the peer that reduces it, which sends the mean back.
//
// Parts move in waves, each of which has a like share of every peer's, so all links work at once.
// While some waves travel, the next is compressed and an earlier one reduced; and no memory is
// taken but theirs.
class AveragingRunner {
 public:
  // All peers must construct it together. It throws on all alike, before anything is changed: as
  // handshake() does, and if the total weight is 0. `group` must outlive it.
  AveragingRunner(const Communicator& group, at::Device device, AveragingTensors tensors,
                  AveragingOptions options);

  // The next of the outputs, as soon as it is complete. All peers must call until they have the
  // last, and do nothing else on the group meanwhile. An auxiliary peer gets none, from one call.
  std::optional<at::Tensor> next();

  int64_t bytes_sent() const { return bytes_sent_; }

 private:
  // One exchange: a wave's parts, and the means of the wave that is waves_in_flight before it.
  struct Flight {
    int64_t wave;
    std::vector<at::Tensor> parts;  // by sender
    std::vector<at::Tensor> means;  // by reducer
    Pending pending;
  };

  // A part, and its place in a message.
  struct Slot {
    size_t index;  // among its reducer's
    TensorPart part;
    at::Tensor bytes;
  };

  void plan_waves();
  at::Tensor blank_message(int reducer, int64_t wave) const;
  std::vector<Slot> slots_in(const at::Tensor& message, int reducer, int64_t wave) const;

  bool is_done() const { return posted_ == flights_in_all_ && flights_.empty(); }
  void advance();
  Flight post(int64_t wave);
  at::Tensor pack_parts(int reducer, int64_t wave);
  void reduce(const Flight& flight);
  at::Tensor unpack(const Slot& slot) const;
  void deliver(int reducer, const Slot& slot, const at::Tensor& mean);

  const Communicator& group_;
  at::Device device_;
  AveragingTensors tensors_;
  AveragingOptions options_;
  AveragingPeers peers_;
  TensorPartContainer container_;
  std::vector<double> shares_;                      // of the weight, by peer
  std::vector<std::vector<size_t>> parts_by_wave_;  // by reducer: where each begins, and the end
  int64_t flights_in_all_ = 0;
  int64_t posted_ = 0;
  std::deque<Flight> flights_;
  at::Tensor own_means_;  // for the next flight
  int64_t bytes_sent_ = 0;
};

}  // namespace braid
