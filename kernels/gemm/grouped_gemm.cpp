#include "kernels/gemm/grouped_gemm.h"

#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/_scaled_grouped_mm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "kernels/experts.h"
#include "kernels/profiler.h"
#include "kernels/tuning/kernel_verifier.h"
#include "kernels/tuning/trials.h"
#include "utils/gpu.h"
#include "utils/upload.h"

namespace braid {
namespace {

constexpr Candidate kGroupedGemm{"the grouped GEMM", "a GEMM for each expert"};
constexpr Candidate kFp8GroupedGemm{"the FP8 grouped GEMM", "emulating it in bf16"};

constexpr int64_t kMaxGroups = 1023;

// On other cards LibTorch itself loops, and waits for the device in every call.
bool has_grouped_gemm(at::Device device) {
  if (!device.is_cuda()) return true;
  const int major = gpu_capability(device.index()) / 10;
  return major == 9 || major == 10;
}

// Groups that are empty, short, and longer than a tile.
std::vector<int32_t> trial_ends(int64_t most_groups) {
  std::vector<int32_t> ends{131, 131, 134, 200};
  ends.resize(std::min<size_t>(ends.size(), most_groups));
  return ends;
}

template <class Run>
bool grouped_gemm_matches(const at::Tensor& real_rows, const GemmOperand& real, const Run& run) {
  const std::vector<int32_t> ends = trial_ends(real.values.size(0));
  RandomOperands random(real_rows.device());
  const at::Tensor rows = random.like(real_rows.new_empty({ends.back(), real_rows.size(1)}));
  GemmOperand matrices = real.as(random.like(real.values.slice(0, 0, std::ssize(ends))));
  if (real.is_fp8()) matrices.scale_inv = real.scale_inv.new_full({}, 0.25);
  const GroupOffsets groups(ends, rows.device());
  return is_close(run(rows, matrices, groups),
                  grouped_gemm(Kernels::reference(), rows, matrices, groups));
}

at::Tensor launch_in_bf16(const at::Tensor& rows, const GemmOperand& matrices,
                          const GroupOffsets& groups) {
  return at::_grouped_mm(rows, matrices.values, groups.ends());
}

at::Tensor launch_in_fp8(const RowwiseFp8& rows, const GemmOperand& matrices,
                         const GroupOffsets& groups) {
  const at::Tensor& values = matrices.values;
  const at::Tensor scales =
      matrices.scale_inv.expand({values.size(0), values.size(2)}).contiguous();
  return at::_scaled_grouped_mm(rows.values, values, rows.scale_inv, scales, groups.ends(),
                                /*bias=*/std::nullopt, /*scale_result=*/std::nullopt,
                                at::kBFloat16);
}

bool suits_fp8_launch(Kernels kernels, const at::Tensor& rows, const GemmOperand& matrices) {
  const at::Tensor& values = matrices.values;
  const bool suits = kernels.is_fused() && rows.is_cuda() &&
                     gpu_capability(rows.device().index()) / 10 == 9 && rows.size(0) > 0 &&
                     values.size(0) <= kMaxGroups && values.stride(1) == 1 &&
                     values.size(1) % kFp8Alignment == 0 && values.size(2) % kFp8Alignment == 0;
  return suits && is_verified(kernels, kFp8GroupedGemm, signature_of({&values}, {}), [&] {
           return grouped_gemm_matches(
               rows, matrices, [&](const at::Tensor& some, const auto&... rest) {
                 return launch_in_fp8(cast_rows(Kernels(kernels.launcher()), some), rest...);
               });
         });
}

bool suits_one_launch(Kernels kernels, const at::Tensor& rows, const at::Tensor& matrices) {
  constexpr int64_t kAlignment = 8;
  const bool suits = kernels.is_fused() && has_grouped_gemm(rows.device()) &&
                     rows.scalar_type() == at::kBFloat16 && rows.size(0) > 0 &&
                     matrices.size(0) <= kMaxGroups && matrices.size(1) % kAlignment == 0 &&
                     matrices.size(2) % kAlignment == 0;
  return suits && is_verified(kernels, kGroupedGemm, signature_of({&matrices}, {}),
                              [&] { return grouped_gemm_matches(rows, matrices, launch_in_bf16); });
}

template <class Launch>
at::Tensor profiled(Kernels kernels, const at::Tensor& rows, const at::Tensor& matrices,
                    const Launch& launch) {
  const ProfileScope scope(kernels, OpKind::gemms);
  at::Tensor output = launch();
  scope.add_tensors(rows, matrices, output);
  // Two FLOPs for each bf16 element, and one for each FP8 element, which runs at twice the rate.
  scope.add_flops(static_cast<double>(rows.nbytes() * matrices.size(2)));
  return output;
}

at::Tensor fp8_grouped_gemm(Kernels kernels, const at::Tensor& rows, const GemmOperand& matrices,
                            const GroupOffsets& groups) {
  const RowwiseFp8 cast = cast_rows(kernels, rows);
  if (suits_fp8_launch(kernels, rows, matrices))
    return profiled(kernels, cast.values, matrices.values,
                    [&] { return launch_in_fp8(cast, matrices, groups); });
  // Scales are powers of two, so these are the same numbers.
  const at::ScalarType dtype = rows.scalar_type();
  return grouped_gemm(kernels, cast.values.to(dtype).mul_(cast.scale_inv.unsqueeze(1)),
                      matrices.values.to(dtype).mul_(matrices.scale_inv), groups);
}

}  // namespace

GroupOffsets::GroupOffsets(at::Tensor ends)
    : ends_(std::move(ends)),
      on_host_(at::empty(ends_.sizes(), at::dtype(at::kInt).pinned_memory(ends_.is_cuda()))
                   .copy_(ends_, /*non_blocking=*/true)),
      copied_(std::make_shared<DeviceEvent>(ends_.device())) {}

GroupOffsets::GroupOffsets(const std::vector<int32_t>& ends, at::Device device)
    : ends_(upload(ends, device)), on_host_(at::tensor(ends)) {}

std::vector<Interval> GroupOffsets::intervals() const {
  if (copied_) copied_->wait();
  const auto* const ends = on_host_.const_data_ptr<int32_t>();
  std::vector<Interval> intervals(on_host_.numel());
  for (size_t i = 0; i < intervals.size(); ++i) intervals[i] = {i > 0 ? ends[i - 1] : 0, ends[i]};
  return intervals;
}

at::Tensor grouped_gemm(Kernels kernels, const at::Tensor& rows, const GemmOperand& operand,
                        const GroupOffsets& groups) {
  if (operand.is_fp8()) return fp8_grouped_gemm(kernels, rows, operand, groups);
  const at::Tensor& matrices = operand.values;
  if (suits_one_launch(kernels, rows, matrices))
    return profiled(kernels, rows, matrices,
                    [&] { return launch_in_bf16(rows, matrices, groups); });
  at::Tensor output = at::empty({rows.size(0), matrices.size(2)}, rows.options());
  const std::vector<Interval> intervals = groups.intervals();
  for (int64_t i = 0; i < std::ssize(intervals); ++i) {
    if (!intervals[i].empty())
      gemm(kernels.untuned(),
           {slice_rows(rows, intervals[i]), matrices[i], slice_rows(output, intervals[i])});
  }
  return output;
}

}  // namespace braid
