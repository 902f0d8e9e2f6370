#pragma once

#include <deque>

#include "parallel/averaging/handshake.h"
#include "parallel/averaging/part_container.h"
#include "parallel/averaging/part_reducer.h"

namespace braid {

// A weighted, optionally compressed all-reduce of a list of tensors, as hivemind's AllReduceRunner:
// each part goes to the peer that reduces it, which sends the mean back.
//
// Parts are pipelined in waves. A wave has an equal share of every peer's parts, so all links are
// busy. Compression and reduction overlap the transfers, and only waves in flight take memory.
class AveragingRunner {
 public:
  // All peers must construct it together. Throws on all, before changing anything, if handshake()
  // does or the total weight is 0. `group` must outlive it.
  AveragingRunner(const Communicator& group, at::Device device, AveragingTensors tensors,
                  AveragingOptions options);

  // The next output, as soon as it is complete. All peers must call until they have the last, and
  // not use the group meanwhile. An auxiliary peer calls once, and gets nothing.
  std::optional<at::Tensor> next();

  int64_t bytes_sent() const { return bytes_sent_; }

 private:
  // One exchange: a wave's parts, and the means of wave - waves_in_flight.
  struct Flight {
    int64_t wave;
    std::vector<at::Tensor> parts;  // by sender
    std::vector<at::Tensor> means;  // by reducer
    Pending pending;
  };

  // A part, and its bytes in a message.
  struct Slot {
    size_t index;  // among its reducer's parts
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
  std::vector<double> shares_;                      // normalised weights, by peer
  std::vector<std::vector<size_t>> parts_by_wave_;  // by reducer: see cut_into_waves
  int64_t flights_in_all_ = 0;
  int64_t posted_ = 0;
  std::deque<Flight> flights_;
  at::Tensor own_means_;  // for the next flight
  int64_t bytes_sent_ = 0;
};

}  // namespace braid
