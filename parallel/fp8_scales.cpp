#include "parallel/fp8_scales.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>

#include "kernels/dropout.h"

namespace braid {
namespace {

constexpr int64_t kStepsRemembered = 16;
constexpr int64_t kRoles = 3;

// How far a tensor may outgrow its history before it is clipped.
constexpr double kHeadroom = 2;

// Gradients span more orders of magnitude, and so trade a bit of precision for range.
at::ScalarType format_of(Fp8Scales::Role role) {
  return role == Fp8Scales::Role::gradient ? at::kFloat8_e5m2 : at::kFloat8_e4m3fn;
}

std::map<std::string, int64_t> number_matrices(const std::vector<Placement>& parameters) {
  std::map<std::string, int64_t> indices;
  for (const Placement& parameter : parameters) {
    if (parameter.shape.size() == 2) indices.emplace(parameter.name, std::ssize(indices));
  }
  return indices;
}

// Scaling by a power of two rounds nothing. The bounds keep two units' product a normal float.
at::Tensor power_of_two_above(const at::Tensor& values) {
  return values.log2().ceil_().clamp_(-60, 60).exp2_();
}

}  // namespace

Fp8Scales::Fp8Scales(const std::vector<Placement>& parameters, const Mesh& mesh, bool keeps_weights)
    : keeps_weights_(keeps_weights),
      indices_(number_matrices(parameters)),
      history_(at::zeros({kStepsRemembered, std::ssize(indices_), kRoles}, mesh.device())),
      peaks_(history_[0].clone()),
      largest_(at::tensor({largest_in(format_of(Role::input)), largest_in(format_of(Role::weight)),
                           largest_in(format_of(Role::gradient))})
                   .div_(kHeadroom)
                   .to(history_.options())),
      units_(at::ones({std::ssize(indices_), kRoles, 4}, mesh.device()).select(2, 0)) {}

bool Fp8Scales::prepare() {
  casts_ = casts_ || history_.any().item<bool>();
  return casts_;
}

void Fp8Scales::begin_passes() {
  in_passes_ = true;
  peaks_.zero_();
  const at::Tensor known = history_.amax(0);
  units_.copy_(power_of_two_above(known.div(largest_)).masked_fill_(known.eq(0), 1));
}

void Fp8Scales::end_passes() {
  in_passes_ = false;
  weights_.clear();
}

void Fp8Scales::learn(const at::Tensor& applied, const Communicator& ranks) {
  ranks.all_max(peaks_).wait();
  // A batch without labels has no gradients, and says nothing of the next one's.
  const at::Tensor tells = peaks_.isfinite().logical_and_(peaks_.gt(0)).logical_and_(applied);
  const at::Tensor shifted = at::cat({peaks_.unsqueeze(0), history_.slice(0, 0, -1)});
  history_.copy_(at::where(tells, shifted, history_));
}

Outlet Fp8Scales::outlet(int64_t matrix, Role role) const {
  if (!in_passes_) return {};
  const auto column = static_cast<int64_t>(role);
  return {.peak = peaks_[matrix][column],
          .unit = casts_ ? units_[matrix][column] : at::Tensor(),
          .format = format_of(role)};
}

Factor Fp8Scales::factor(int64_t matrix, Role role, const at::Tensor& delivered,
                         at::ScalarType dtype) const {
  if (!in_passes_ || !casts_) return delivered;
  require(delivered.scalar_type() == format_of(role), "a factor has not been through its outlet");
  return {delivered, units_[matrix][static_cast<int64_t>(role)], dtype};
}

Factor Fp8Scales::weight(Kernels kernels, int64_t matrix, const at::Tensor& values,
                         bool for_backward) {
  if (!in_passes_) return values;
  CastWeight fleeting;
  CastWeight& cast = keeps_weights_ ? weights_[matrix] : fleeting;
  if (!cast.by_rows.defined())
    cast.by_rows = deliver(kernels, values, outlet(matrix, Role::weight));
  const bool turns = for_backward && casts_;
  if (turns && !cast.by_columns.defined())
    cast.by_columns = transposed_copy(kernels, cast.by_rows).t();
  return factor(matrix, Role::weight, turns ? cast.by_columns : cast.by_rows, values.scalar_type());
}

}  // namespace braid
