#include "runtime/verify/trial_comparison.h"

#include <ATen/ops/linalg_vector_norm.h>

#include <cmath>
#include <limits>

namespace braid {
namespace {

constexpr double kFloatTolerance = 1e-5;
constexpr double kNormFloorRatio = 1e-3;
constexpr double kRoundingFactor = 3;
constexpr double kBFloat16Epsilon = 0x1p-8;

double norm_in_double(const at::Tensor& tensor) {
  constexpr int64_t kPieceElements = 1 << 20;  // so that the doubles take little memory
  double norm = 0;
  for (const at::Tensor& piece : tensor.flatten().split(kPieceElements))
    norm = std::hypot(norm, at::linalg_vector_norm(piece.to(at::kDouble)).item<double>());
  return norm;
}

double norm_of_gradients(const Trial& trial) {
  double norm = 0;
  for (const auto& [name, gradient] : trial.gradients)
    norm = std::hypot(norm, norm_in_double(gradient));
  return norm;
}

Deviation deviation(const std::string& name, double difference, double scale) {
  return {name, difference / std::max(scale, std::numeric_limits<double>::min()), kFloatTolerance};
}

}  // namespace

TrialComparison compare_trials(const Trial& trial, const Trial& exact) {
  const double norm = norm_of_gradients(trial);
  TrialComparison comparison{
      .loss = deviation("the loss", std::abs(trial.loss - exact.loss), exact.loss),
      .gradient_norm = deviation("the gradient norm", std::abs(trial.gradient_norm - norm), norm)};
  const double floor = kNormFloorRatio * norm_of_gradients(exact);
  for (size_t i = 0; i < exact.gradients.size(); ++i) {
    const auto& [name, expected] = exact.gradients[i];
    comparison.gradients.push_back(
        deviation(name, norm_in_double(trial.gradients.at(i).second.sub(expected)),
                  std::max(norm_in_double(expected), floor)));
  }
  return comparison;
}

void allow_for_rounding(TrialComparison& comparison, const TrialComparison& single_process) {
  for (size_t i = 0; i < comparison.gradients.size(); ++i) {
    double& allowed = comparison.gradients[i].allowed;
    allowed = std::max(allowed, kRoundingFactor * single_process.gradients.at(i).error);
  }
  // A scalar's error can be near zero by chance, so it sets no tolerance.
  comparison.loss.allowed = kBFloat16Epsilon;
}

}  // namespace braid
