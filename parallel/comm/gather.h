#pragma once

#include <span>
#include <string>
#include <vector>

#include "parallel/comm/communicator.h"
#include "utils/device_event.h"

// Collectives for host values, over a group whose tensors are on `device`. All members must call.
namespace braid {

// An async all-gather into host memory, ordered after the work queued so far. The host must read
// it, but need not block if it does so a step later.
class HostAllGather {
 public:
  // `row` is on the host or the device, and has the same size on all ranks.
  HostAllGather(const Communicator& group, at::Device device, const at::Tensor& row);

  template <class Plain>
  static HostAllGather of(const Communicator& group, at::Device device, const Plain& value) {
    static_assert(std::is_trivially_copyable_v<Plain>);
    return {group, device, host_bytes(&value, sizeof value, device)};
  }

  void wait();

  // Waits, and returns the rows in rank order.
  template <class Plain>
  std::span<const Plain> read() {
    wait();
    return {static_cast<const Plain*>(rows_.const_data_ptr()), rows_.nbytes() / sizeof(Plain)};
  }

 private:
  static at::Tensor host_bytes(const void* data, size_t size, at::Device device);

  at::Tensor rows_;
  Pending arrival_;                    // on a CPU
  std::optional<DeviceEvent> copied_;  // on a GPU
};

// Every rank's text, of any length, on rank 0; the others get nothing. Waits for the device.
std::vector<std::string> gather_text(const Communicator& group, at::Device device,
                                     std::string_view text);

// Rank 0's text, on every rank. Waits for the device.
std::string broadcast_text(const Communicator& group, at::Device device, std::string text);

// The first non-empty text in rank order, on every rank. Waits for the device.
std::string first_text(const Communicator& group, at::Device device, std::string_view own);

}  // namespace braid
