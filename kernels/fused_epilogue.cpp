#include "kernels/fused_epilogue.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "utils/box.h"
#include "utils/integers.h"

namespace braid {
namespace {

bool transposes(const Epilogue& epilogue, const FusedEpilogue::Plan& plan) {
  return epilogue.casts() && epilogue.layouts != nullptr && plan.can_transpose &&
         rows_of(plan.like) % fused::kTransposedRows == 0 &&
         plan.width / plan.parts % fused::kWidePack == 0;
}

// Depends only on the shape, so that the order of summation is the same on every card.
fused::Strips cut_into_strips(Kernels kernels, const FusedEpilogue::Plan& plan,
                              int64_t depth_step) {
  constexpr int kCpuDepth = 64;
  constexpr int kGpuSpan = 1024;
  constexpr int64_t kMinDepth = 4;
  constexpr int64_t kLanesToFillGpu = 1 << 18;
  const int64_t rows = rows_of(plan.like);
  const auto width = static_cast<int>(plan.width / plan.parts);
  if (kernels.launcher() == fused::launch_on_cpu) return {rows, width, kCpuDepth, width};
  // Deeper strips leave fewer partial sums to write and read back.
  const int64_t filling = rows * width / fused::kWidePack / kLanesToFillGpu;
  const int64_t depth =
      round_up(plan.totals.empty() ? kMinDepth : std::max(filling, kMinDepth), depth_step);
  const int64_t even_span = round_up(divide_up(width, divide_up(width, kGpuSpan)), 256);
  return {rows, width, static_cast<int>(std::min<int64_t>(depth, kCpuDepth)),
          plan.needs_whole_rows ? width : std::min(width, static_cast<int>(even_span))};
}

FusedEpilogue::Plan with_totals_of(const Epilogue& epilogue, FusedEpilogue::Plan plan) {
  plan.totals.push_back(epilogue.column_sums);
  std::erase_if(plan.totals, [](const at::Tensor& total) { return !total.defined(); });
  return plan;
}

uint8_t* bytes_of(const at::Tensor& fp8) {
  return fp8.defined() ? static_cast<uint8_t*>(fp8.data_ptr()) : nullptr;
}

at::Tensor empty_rows(const at::Tensor& like, int64_t width, at::ScalarType dtype) {
  return at::empty(with_width(like.sizes(), width), like.options().dtype(dtype));
}

}  // namespace

double fp8_max(at::ScalarType format) {
  return format == at::kFloat8_e5m2 ? fused::kE5m2Max : fused::kE4m3Max;
}

at::Tensor reference_epilogue(const at::Tensor& result, at::ScalarType dtype,
                              const Epilogue& epilogue) {
  if (epilogue.column_sums.defined()) epilogue.column_sums.add_(result.flatten(0, -2).sum(0));
  if (epilogue.amax.defined()) epilogue.amax.copy_(epilogue.amax.fmax(result.abs().max()));
  if (!epilogue.casts()) return result.to(dtype);
  const double largest = fp8_max(epilogue.format);
  return result.div(epilogue.scale_inv).clamp_(-largest, largest).to(epilogue.format);
}

at::Tensor empty_unless_fp8(const Epilogue& epilogue, const at::Tensor& like, int64_t width) {
  return epilogue.casts() ? at::Tensor() : empty_rows(like, width, like.scalar_type());
}

FusedEpilogue::FusedEpilogue(Kernels kernels, const Epilogue& epilogue, Plan plan)
    : kernels_(kernels),
      epilogue_(epilogue),
      plan_(with_totals_of(epilogue, std::move(plan))),
      strips_(cut_into_strips(kernels, plan_,
                              transposes(epilogue, plan_) ? fused::kTransposedRows : 1)) {
  require(!epilogue.casts() || epilogue.amax.defined(), "an FP8 epilogue needs an amax");
  if (epilogue.casts()) fp8_ = empty_rows(plan_.like, plan_.width, epilogue.format);
  if (transposes(epilogue, plan_)) transposed_ = fp8_.new_empty({plan_.width, strips_.rows});
  if (plan_.totals.empty()) return;
  sums_ = at::empty({std::ssize(plan_.totals), strips_.count(), plan_.width},
                    plan_.like.options().dtype(at::kFloat));
}

Grid FusedEpilogue::grid() const {
  return {strips_.count() * strips_.teams_across(), strips_.span, strips_.depth, strips_.width};
}

fused::Epilogue FusedEpilogue::epilogue() const {
  return {.values = elements(plan_.values),
          .fp8 = bytes_of(fp8_),
          .transposed = bytes_of(transposed_),
          .scale_inv = pointer<float>(epilogue_.scale_inv),
          .amax = pointer<float>(epilogue_.amax),
          .strip_sums = sums_for(epilogue_.column_sums),
          .width = static_cast<int>(plan_.width),
          .is_e5m2 = epilogue_.format == at::kFloat8_e5m2};
}

float* FusedEpilogue::sums_for(const at::Tensor& total) const {
  for (int64_t i = 0; i < std::ssize(plan_.totals); ++i) {
    if (plan_.totals[i].is_same(total)) return pointer<float>(sums_) + i * sums_.stride(0);
  }
  return nullptr;
}

at::Tensor FusedEpilogue::finish() const {
  if (sums_.defined()) {
    std::vector<at::Tensor> totals = plan_.totals;
    for (const at::Tensor& total : totals)
      require(total.numel() == plan_.width, "a total needs an element for each column");
    totals.resize(3);
    const fused::ReduceColumnSums kernel{pointer<float>(sums_),
                                         pointer<float>(totals[0]),
                                         pointer<float>(totals[1]),
                                         pointer<float>(totals[2]),
                                         static_cast<int>(strips_.count()),
                                         static_cast<int>(plan_.width)};
    launch(kernels_, kernel,
           {.rows = sums_.size(0) * kernel.teams_per_total(),
            .width = strips_.count() * fused::kWidePack,
            .group = plan_.width},
           {sums_, totals[0], totals[1], totals[2]});
  }
  if (transposed_.defined()) *epilogue_.layouts = {fp8_, transposed_.t().view(fp8_.sizes())};
  return fp8_.defined() ? fp8_ : plan_.values;
}

}  // namespace braid
