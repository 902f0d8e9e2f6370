#include "kernels/gemm/grouped_gemm.h"

#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "kernels/gemm/gemm.h"
#include "kernels/profiler.h"
#include "kernels/tuning/kernel_verifier.h"
#include "kernels/tuning/trials.h"
#include "utils/gpu.h"
#include "utils/upload.h"

namespace braid {
namespace {

at::Tensor group_rows(const at::Tensor& rows, Interval group) {
  return rows.slice(0, group.begin, group.end);
}

constexpr Candidate kGroupedGemm{"the grouped GEMM", "a GEMM for each expert"};

// On other cards LibTorch itself loops, and waits for the device in every call.
bool has_grouped_gemm(at::Device device) {
  if (!device.is_cuda()) return true;
  const int major = gpu_capability(device.index()) / 10;
  return major == 9 || major == 10;
}

// With groups that are empty, short, and longer than a tile.
bool grouped_gemm_matches(const at::Tensor& real_rows, const at::Tensor& real_matrices) {
  std::vector<int32_t> ends{131, 131, 134, 200};
  ends.resize(std::min<size_t>(ends.size(), real_matrices.size(0)));
  RandomOperands random(real_rows.device());
  const at::Tensor rows = random.like(real_rows.new_empty({ends.back(), real_rows.size(1)}));
  const at::Tensor matrices = random.like(real_matrices.slice(0, 0, std::ssize(ends)));
  const GroupOffsets groups(ends, rows.device());
  return is_close(at::_grouped_mm(rows, matrices, groups.ends()),
                  grouped_gemm(Kernels::reference(), rows, matrices, groups));
}

bool suits_one_launch(Kernels kernels, const at::Tensor& rows, const at::Tensor& matrices) {
  constexpr int64_t kAlignment = 8;
  constexpr int64_t kMaxGroups = 1023;
  const bool suits = kernels.is_fused() && has_grouped_gemm(rows.device()) &&
                     rows.scalar_type() == at::kBFloat16 && rows.size(0) > 0 &&
                     matrices.size(0) <= kMaxGroups && matrices.size(1) % kAlignment == 0 &&
                     matrices.size(2) % kAlignment == 0;
  return suits && is_verified(kernels, kGroupedGemm, signature_of({&matrices}, {}),
                              [&] { return grouped_gemm_matches(rows, matrices); });
}

}  // namespace

GroupOffsets::GroupOffsets(at::Tensor ends)
    : ends_(std::move(ends)),
      on_host_(at::empty(ends_.sizes(), at::dtype(at::kInt).pinned_memory(ends_.is_cuda()))
                   .copy_(ends_, /*non_blocking=*/true)),
      copied_(ends_.device()) {}

GroupOffsets::GroupOffsets(const std::vector<int32_t>& ends, at::Device device)
    : ends_(upload(ends, device)), on_host_(at::tensor(ends)) {}

std::vector<Interval> GroupOffsets::intervals() const {
  if (copied_) copied_->wait();
  const auto* const ends = on_host_.const_data_ptr<int32_t>();
  std::vector<Interval> intervals(on_host_.numel());
  for (size_t i = 0; i < intervals.size(); ++i) intervals[i] = {i > 0 ? ends[i - 1] : 0, ends[i]};
  return intervals;
}

at::Tensor grouped_gemm(Kernels kernels, const at::Tensor& rows, const at::Tensor& matrices,
                        const GroupOffsets& groups) {
  if (suits_one_launch(kernels, rows, matrices)) {
    const ProfileScope scope(kernels, OpKind::gemms);
    at::Tensor output = at::_grouped_mm(rows, matrices, groups.ends());
    scope.add_tensors(rows, matrices, output);
    scope.add_flops(2 * static_cast<double>(rows.numel() * matrices.size(2)));
    return output;
  }
  at::Tensor output = at::empty({rows.size(0), matrices.size(2)}, rows.options());
  const std::vector<Interval> intervals = groups.intervals();
  for (int64_t i = 0; i < std::ssize(intervals); ++i) {
    if (!intervals[i].empty())
      gemm(kernels.untuned(),
           {group_rows(rows, intervals[i]), matrices[i], group_rows(output, intervals[i])});
  }
  return output;
}

void accumulate_grouped_wgrad(Kernels kernels, const at::Tensor& sums, const at::Tensor& left,
                              const at::Tensor& right, const GroupOffsets& groups) {
  const std::vector<Interval> intervals = groups.intervals();
  for (int64_t i = 0; i < std::ssize(intervals); ++i) {
    if (intervals[i].empty()) continue;
    const at::Tensor sum = sums[i];
    gemm(kernels.untuned(),
         {group_rows(left, intervals[i]).t(), group_rows(right, intervals[i]), sum, {}, sum});
  }
}

}  // namespace braid
