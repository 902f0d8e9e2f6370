#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "kernels/gemm/gemm.h"
#include "utils/device_event.h"
#include "utils/integers.h"

// Grouped GEMMs for MoE: each group of consecutive rows, which may be empty, has its own matrix.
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
  std::shared_ptr<DeviceEvent> copied_;  // null if the host has them already
};

// [rows, inputs] x [groups, inputs, outputs], whose matrices may be transposed. For aligned
// bfloat16 on sm9x and sm10x, the fused form is one launch and needs no host sync.
//
// With E4M3 matrices, each row is cast to E4M3 by a scale of its own. That is one more launch on
// sm9x if the matrices are K-major, and is emulated otherwise.
at::Tensor grouped_gemm(Kernels kernels, const at::Tensor& rows, const GemmOperand& operand,
                        const GroupOffsets& groups);

// Adds each group's left^T x right to float `sums`, [groups, left's width, right's width]. For
// aligned bfloat16 on a GPU, grouped_wgrad.h's one launch races a GEMM for each group.
void accumulate_grouped_wgrad(Kernels kernels, const at::Tensor& sums, const at::Tensor& left,
                              const at::Tensor& right, const GroupOffsets& groups);

}  // namespace braid
