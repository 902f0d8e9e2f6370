#include "kernels/grouped_product.h"

#include <ATen/ops/_grouped_mm.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "kernels/meter.h"
#include "kernels/product.h"
#include "kernels/tuned/trials.h"
#include "kernels/tuned/verifier.h"
#include "utils/gpu.h"
#include "utils/upload.h"

namespace braid {
namespace {

at::Tensor run_of(const at::Tensor& rows, Interval run) {
  return rows.slice(0, run.begin, run.end);
}

constexpr Candidate kGroupedGemm{"the grouped GEMM", "a GEMM for each expert"};

// On other cards LibTorch itself loops, and waits for the device in every call.
bool has_grouped_gemm(at::Device device) {
  if (!device.is_cuda()) return true;
  const int major = gpu_capability(device.index()) / 10;
  return major == 9 || major == 10;
}

// With runs that are empty, short, and longer than a tile.
bool grouped_gemm_matches(const at::Tensor& real_rows, const at::Tensor& real_matrices) {
  std::vector<int32_t> ends{131, 131, 134, 200};
  ends.resize(std::min<size_t>(ends.size(), real_matrices.size(0)));
  RandomOperands random(real_rows.device());
  const at::Tensor rows = random.like(real_rows.new_empty({ends.back(), real_rows.size(1)}));
  const at::Tensor matrices = random.like(real_matrices.slice(0, 0, std::ssize(ends)));
  const RowGroups groups(ends, rows.device());
  return is_close(at::_grouped_mm(rows, matrices, groups.ends()),
                  grouped_product(Kernels::reference(), rows, matrices, groups));
}

bool suits_one_launch(Kernels kernels, const at::Tensor& rows, const at::Tensor& matrices) {
  constexpr int64_t kAlignment = 8;
  constexpr int64_t kMostGroups = 1023;
  const bool suits = kernels.is_fused() && has_grouped_gemm(rows.device()) &&
                     rows.scalar_type() == at::kBFloat16 && rows.size(0) > 0 &&
                     matrices.size(0) <= kMostGroups && matrices.size(1) % kAlignment == 0 &&
                     matrices.size(2) % kAlignment == 0;
  return suits && is_verified(kernels, kGroupedGemm, describe({&matrices}, {}),
                              [&] { return grouped_gemm_matches(rows, matrices); });
}

}  // namespace

RowGroups::RowGroups(at::Tensor ends)
    : ends_(std::move(ends)),
      on_host_(at::empty(ends_.sizes(), at::dtype(at::kInt).pinned_memory(ends_.is_cuda()))
                   .copy_(ends_, /*non_blocking=*/true)),
      copied_(ends_.device()) {}

RowGroups::RowGroups(const std::vector<int32_t>& ends, at::Device device)
    : ends_(upload(ends, device)), on_host_(at::tensor(ends)) {}

std::vector<Interval> RowGroups::runs() const {
  if (copied_) copied_->wait();
  const auto* const ends = on_host_.const_data_ptr<int32_t>();
  std::vector<Interval> runs(on_host_.numel());
  for (size_t i = 0; i < runs.size(); ++i) runs[i] = {i > 0 ? ends[i - 1] : 0, ends[i]};
  return runs;
}

at::Tensor grouped_product(Kernels kernels, const at::Tensor& rows, const at::Tensor& matrices,
                           const RowGroups& groups) {
  if (suits_one_launch(kernels, rows, matrices)) {
    const Timed timed(kernels, Category::products);
    at::Tensor output = at::_grouped_mm(rows, matrices, groups.ends());
    timed.moves(rows, matrices, output);
    timed.computes(2 * static_cast<double>(rows.numel() * matrices.size(2)));
    return output;
  }
  at::Tensor output = at::empty({rows.size(0), matrices.size(2)}, rows.options());
  const std::vector<Interval> runs = groups.runs();
  for (int64_t i = 0; i < std::ssize(runs); ++i) {
    if (!runs[i].empty())
      multiply(kernels.untuned(), {run_of(rows, runs[i]), matrices[i], run_of(output, runs[i])});
  }
  return output;
}

void add_grouped_products(Kernels kernels, const at::Tensor& sums, const at::Tensor& left,
                          const at::Tensor& right, const RowGroups& groups) {
  const std::vector<Interval> runs = groups.runs();
  for (int64_t i = 0; i < std::ssize(runs); ++i) {
    if (runs[i].empty()) continue;
    const at::Tensor sum = sums[i];
    multiply(kernels.untuned(), {run_of(left, runs[i]).t(), run_of(right, runs[i]), sum, {}, sum});
  }
}

}  // namespace braid
