#include "runtime/bench/roofline.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/randn.h>

#include "kernels/gemm/linear.h"
#include "kernels/tuning/timing.h"

namespace braid {
namespace {

// Random numbers, since zeros draw less power and so run at a higher clock.
double gemm_rate(Kernels kernels, const at::TensorOptions& options, double seconds) {
  const int64_t side = options.device().is_cuda() ? 8192 : 1024;
  const at::Tensor left = at::randn({side, side}, options);
  const at::Tensor right = at::randn({side, side}, options);
  const auto product = [&] { linear_forward(kernels, left, right); };
  return 2 * static_cast<double>(side * side * side) /
         seconds_per_call(options.device(), product, seconds);
}

}  // namespace

// The buffers are far larger than any cache.
double copy_rate(at::Device device, double seconds) {
  const at::Tensor halves = at::ones({2, device.is_cuda() ? 1 << 28 : 1 << 25}, device);
  const auto copy = [from = halves[0], to = halves[1]] { to.copy_(from); };
  return static_cast<double>(halves.nbytes()) / seconds_per_call(device, copy, seconds);
}

Roofline Roofline::measure(Kernels kernels, const at::TensorOptions& options, double seconds) {
  return {gemm_rate(kernels, options, 0.8 * seconds), copy_rate(options.device(), 0.2 * seconds)};
}

double seconds_per_call(at::Device device, const std::function<void()>& work, double seconds) {
  return time_candidates(device, {work}, seconds / kTimingRounds).front();
}

}  // namespace braid
