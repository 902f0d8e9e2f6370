#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "kernels/kernels.h"
#include "utils/device_event.h"
#include "utils/integers.h"

// Grouped GEMMs for MoE: each group of consecutive rows, which may be empty, has its own matrix.
// They are not autotuned, since the groups' sizes change with every step.
namespace braid {

// The groups' end offsets, on both the device and the host.
class GroupOffsets {
 public:
  // From int32 [groups] on the device. The copy to the host is asynchronous.
  explicit GroupOffsets(at::Tensor ends);
  GroupOffsets(const std::vector<int32_t>& ends, at::Device device);

  const at::Tensor& ends() const { return ends_; }

  // Waits for the copy to the host.
  std::vector<Interval> intervals() const;

 private:
  at::Tensor ends_;
  at::Tensor on_host_;
  std::optional<DeviceEvent> copied_;
};

// [rows, inputs] x [groups, inputs, outputs], whose matrices may be transposed. For aligned
// bfloat16 on sm9x and sm10x, the fused form is one launch and needs no host sync.
at::Tensor grouped_gemm(Kernels kernels, const at::Tensor& rows, const at::Tensor& matrices,
                        const GroupOffsets& groups);

// Adds each group's left^T x right to float `sums`, [groups, left's width, right's width]. It runs
// one GEMM per group, since a grouped launch would round the result to bfloat16.
void accumulate_grouped_wgrad(Kernels kernels, const at::Tensor& sums, const at::Tensor& left,
                              const at::Tensor& right, const GroupOffsets& groups);

}  // namespace braid
