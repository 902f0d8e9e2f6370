#include "kernels/gemm/grouped_wgrad.h"

#include <algorithm>
#include <bit>

#include "kernels/gemm/gemm_autotuner.h"
#include "kernels/gemm/grouped_gemm.h"
#include "kernels/profiler.h"
#include "kernels/tuning/trials.h"

namespace braid {
namespace {

constexpr Candidate kGroupedWgrad{"the grouped wgrad", "a GEMM for each expert"};

// Raise it with any change to the kernel, so that its cached check and races are run again.
constexpr int64_t kGroupedWgradRevision = 1;

struct WgradOperands {
  at::Tensor sums;
  at::Tensor left;
  at::Tensor right;
  GroupOffsets groups;

  void run_looped(Kernels kernels) const {
    const std::vector<Interval> intervals = groups.intervals();
    for (int64_t i = 0; i < std::ssize(intervals); ++i) {
      if (intervals[i].empty()) continue;
      const at::Tensor sum = sums[i];
      gemm(kernels.untuned(),
           {slice_rows(left, intervals[i]).t(), slice_rows(right, intervals[i]), sum, {}, sum});
    }
  }

  void run_grouped() const {
    launch_grouped_wgrad({left.const_data_ptr(), right.const_data_ptr(), sums.data_ptr<float>(),
                          groups.ends().const_data_ptr<int32_t>(), static_cast<int>(sums.size(0)),
                          static_cast<int>(sums.size(1)), static_cast<int>(sums.size(2))});
  }

  bool suits_kernel() const {
    constexpr int64_t kMaxGridDepth = 65535;
    const auto suits = [](const at::Tensor& tensor) {
      return tensor.is_contiguous() && tensor.size(-1) % GroupedWgradArgs::kMultiple == 0 &&
             reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % GroupedWgradArgs::kAlignment ==
                 0;
    };
    return left.is_cuda() && left.scalar_type() == at::kBFloat16 && left.size(0) > 0 &&
           sums.size(0) <= kMaxGridDepth && suits(sums) && suits(left) && suits(right);
  }
};

WgradOperands random_wgrad(const at::Tensor& like, const std::vector<int32_t>& ends,
                           int64_t left_width, int64_t right_width) {
  RandomOperands random(like.device());
  return {random.like(like.new_empty({std::ssize(ends), left_width, right_width}, at::kFloat)),
          random.like(like.new_empty({ends.back(), left_width})),
          random.like(like.new_empty({ends.back(), right_width})),
          GroupOffsets(ends, like.device())};
}

// One kernel serves all shapes. These have whole and partial tiles, and groups that are empty,
// short, and longer than its pipeline.
bool grouped_wgrad_matches(const at::Tensor& like) {
  constexpr double kTolerance = 1e-4;
  const WgradOperands actual = random_wgrad(like, {163, 163, 166, 200}, 144, 208);
  WgradOperands expected = actual;
  expected.sums = actual.sums.clone();
  actual.run_grouped();
  expected.run_looped(Kernels::reference());
  return is_close(actual.sums, expected.sums, kTolerance);
}

// Many small experts should favour the kernel, and a few large ones cuBLAS. They race on an even
// load, once for each power of two of the rows, with at most 256 MiB of sums unless two take more.
bool grouped_wgrad_wins(Kernels kernels, const WgradOperands& real) {
  constexpr int64_t kTrialElements = 1 << 26;
  if (kernels.autotuner() == nullptr) return true;
  if (kernels.autotuner()->is_deterministic()) return false;
  const at::Tensor& sums = real.sums;
  const auto rows =
      static_cast<int32_t>(std::bit_ceil<uint64_t>(divide_up(real.left.size(0), sums.size(0))));
  const auto enter = [&] {
    std::vector<int32_t> ends(
        std::min(std::max<int64_t>(kTrialElements / sums.stride(0), 2), sums.size(0)));
    for (size_t i = 0; i < ends.size(); ++i) ends[i] = static_cast<int32_t>(i + 1) * rows;
    const WgradOperands trial = random_wgrad(real.left, ends, sums.size(1), sums.size(2));
    return Entrants{[=] { trial.run_looped(Kernels(kernels.launcher())); },
                    [=] { trial.run_grouped(); }};
  };
  return kernels.verifier()->race(
             kGroupedWgrad, signature_of({&sums}, {rows, kGroupedWgradRevision}), 2, enter) == 1;
}

}  // namespace

void accumulate_grouped_wgrad(Kernels kernels, const at::Tensor& sums, const at::Tensor& left,
                              const at::Tensor& right, const GroupOffsets& groups) {
  const WgradOperands operands{sums, left, right, groups};
  const bool is_grouped = kernels.is_fused() && operands.suits_kernel() &&
                          is_verified(kernels, kGroupedWgrad, {kGroupedWgradRevision},
                                      [&] { return grouped_wgrad_matches(left); }) &&
                          grouped_wgrad_wins(kernels, operands);
  if (!is_grouped) return operands.run_looped(kernels);
  const ProfileScope scope(kernels, OpKind::gemms);
  scope.add_tensors(left, right, sums, sums);
  scope.add_flops(2 * static_cast<double>(left.numel() * right.size(1)));
  operands.run_grouped();
}

}  // namespace braid
