#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "kernels/kernels.h"
#include "utils/device_event.h"
#include "utils/integers.h"

// Products in which each run of rows has a matrix of its own. A run may be empty. None is tuned,
// since the runs' lengths change with every step.
namespace braid {

// Where the runs end, on both the device and the host.
class GroupOffsets {
 public:
  // From int32 [groups] on the device. The host's copy follows without anyone waiting for it.
  explicit GroupOffsets(at::Tensor ends);
  GroupOffsets(const std::vector<int32_t>& ends, at::Device device);

  const at::Tensor& ends() const { return ends_; }

  // It waits for that copy.
  std::vector<Interval> intervals() const;

 private:
  at::Tensor ends_;
  at::Tensor on_host_;
  std::optional<DeviceEvent> copied_;
};

// [rows, inputs] by [groups, inputs, outputs], whose matrices may be transposed. The fused form of
// aligned bfloat16 is one launch on sm9x and sm10x, for which the host need not know the runs.
at::Tensor grouped_gemm(Kernels kernels, const at::Tensor& rows, const at::Tensor& matrices,
                        const GroupOffsets& groups);

// Adds each run's left^T x right to its float matrix in [groups, left's width, right's width]. That
// is a product for each group, since a grouped launch would round the sums to bfloat16.
void accumulate_grouped_wgrad(Kernels kernels, const at::Tensor& sums, const at::Tensor& left,
                              const at::Tensor& right, const GroupOffsets& groups);

}  // namespace braid
