#include "kernels/delivery.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "utils/box.h"
#include "utils/integers.h"

namespace braid {
namespace {

// By the shape alone, so that sums are taken in the same order on every card.
fused::Strips cut_into_strips(Kernels kernels, const Delivery::Plan& plan) {
  constexpr int kCpuDepth = 64;
  constexpr int kGpuSpan = 1024;
  constexpr int64_t kLeastDepth = 4;
  constexpr int64_t kLanesToFillGpu = 1 << 18;
  const int64_t rows = rows_of(plan.like);
  const auto width = static_cast<int>(plan.width / plan.parts);
  if (kernels.launcher() == fused::launch_on_cpu) return {rows, width, kCpuDepth, width};
  // Deeper strips leave fewer sums to be written and read again.
  const int64_t filling = rows * width / fused::kWidePack / kLanesToFillGpu;
  const int64_t depth = plan.totals.empty() ? kLeastDepth : std::max(filling, kLeastDepth);
  const int64_t even_span = round_up(divide_up(width, divide_up(width, kGpuSpan)), 256);
  return {rows, width, static_cast<int>(std::min<int64_t>(depth, kCpuDepth)),
          plan.needs_whole_rows ? width : std::min(width, static_cast<int>(even_span))};
}

Delivery::Plan with_totals_of(const Outlet& outlet, Delivery::Plan plan) {
  plan.totals.push_back(outlet.column_sums);
  std::erase_if(plan.totals, [](const at::Tensor& total) { return !total.defined(); });
  return plan;
}

at::Tensor empty_rows(const at::Tensor& like, int64_t width, at::ScalarType dtype) {
  return at::empty(with_width(like.sizes(), width), like.options().dtype(dtype));
}

}  // namespace

double largest_in(at::ScalarType format) {
  return format == at::kFloat8_e5m2 ? fused::kLargestE5m2 : fused::kLargestE4m3;
}

at::Tensor reference_delivery(const at::Tensor& result, at::ScalarType dtype,
                              const Outlet& outlet) {
  if (outlet.column_sums.defined()) outlet.column_sums.add_(result.flatten(0, -2).sum(0));
  if (outlet.peak.defined()) outlet.peak.copy_(outlet.peak.fmax(result.abs().max()));
  if (!outlet.casts()) return result.to(dtype);
  const double largest = largest_in(outlet.format);
  return result.div(outlet.unit).clamp_(-largest, largest).to(outlet.format);
}

at::Tensor room_unless_cast(const Outlet& outlet, const at::Tensor& like, int64_t width) {
  return outlet.casts() ? at::Tensor() : empty_rows(like, width, like.scalar_type());
}

Delivery::Delivery(Kernels kernels, const Outlet& outlet, Plan plan)
    : kernels_(kernels),
      outlet_(outlet),
      plan_(with_totals_of(outlet, std::move(plan))),
      strips_(cut_into_strips(kernels, plan_)) {
  require(!outlet.casts() || outlet.peak.defined(), "an FP8 outlet needs a peak");
  if (outlet.casts()) fp8_ = empty_rows(plan_.like, plan_.width, outlet.format);
  if (plan_.totals.empty()) return;
  sums_ = at::empty({std::ssize(plan_.totals), strips_.count(), plan_.width},
                    plan_.like.options().dtype(at::kFloat));
}

Grid Delivery::grid() const {
  return {strips_.count() * strips_.teams_across(), strips_.span, strips_.depth, strips_.width};
}

fused::Outlet Delivery::outlet() const {
  return {.values = elements(plan_.values),
          .fp8 = fp8_.defined() ? static_cast<uint8_t*>(fp8_.data_ptr()) : nullptr,
          .unit = pointer<float>(outlet_.unit),
          .peak = pointer<float>(outlet_.peak),
          .strip_sums = sums_for(outlet_.column_sums),
          .width = static_cast<int>(plan_.width),
          .is_e5m2 = outlet_.format == at::kFloat8_e5m2};
}

float* Delivery::sums_for(const at::Tensor& total) const {
  for (int64_t i = 0; i < std::ssize(plan_.totals); ++i) {
    if (plan_.totals[i].is_same(total)) return pointer<float>(sums_) + i * sums_.stride(0);
  }
  return nullptr;
}

at::Tensor Delivery::finish() const {
  if (sums_.defined()) {
    std::vector<at::Tensor> totals = plan_.totals;
    for (const at::Tensor& total : totals)
      require(total.numel() == plan_.width, "a total needs an element for each column");
    totals.resize(3);
    const fused::FoldSums kernel{pointer<float>(sums_),
                                 pointer<float>(totals[0]),
                                 pointer<float>(totals[1]),
                                 pointer<float>(totals[2]),
                                 static_cast<int>(strips_.count()),
                                 static_cast<int>(plan_.width)};
    launch(kernels_, kernel,
           {.rows = sums_.size(0) * kernel.teams_to_a_total(),
            .width = strips_.count() * fused::kWidePack,
            .group = plan_.width},
           {sums_, totals[0], totals[1], totals[2]});
  }
  return fp8_.defined() ? fp8_ : plan_.values;
}

}  // namespace braid
