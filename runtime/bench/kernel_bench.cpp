#include "runtime/bench/kernel_bench.h"

#include <ATen/ops/linalg_vector_norm.h>

#include "utils/device_info.h"
#include "utils/gpu.h"

namespace braid {
namespace {

// Relative errors, by norm. The second is about three times bf16's rounding error.
constexpr double kAllowedInFloat = 1e-5;
constexpr double kAllowedInBFloat16 = 1e-2;

constexpr KernelSizes kAlignedSizes{2, 96, 256, 576, 1024, {4, 2, 64}};
constexpr KernelSizes kOddSizes{3, 37, 75, 131, 1001, {3, 1, 6}};

KernelStats tally_of(Kernels kernels, at::Device device, const std::function<void(Kernels)>& work) {
  KernelProfiler meter(device);
  meter.start();
  work(kernels.with(&meter));
  KernelStats all;
  for (const auto& [category, tally] : meter.stop()) all += tally;
  return all;
}

// Integers, such as hashes, must be equal.
double error_of(const at::Tensor& actual, const at::Tensor& expected) {
  if (!expected.is_floating_point()) return actual.equal(expected) ? 0 : 1;
  const at::Tensor exact = expected.to(at::kFloat).to(at::kDouble);
  const at::Tensor difference = actual.to(at::kFloat).sub(exact);
  const auto error =
      at::linalg_vector_norm(difference).div_(at::linalg_vector_norm(exact)).item<double>();
  return std::isnan(error) ? INFINITY : error;
}

double worst_error(Kernels kernels, const KernelCase& one, const at::TensorOptions& options) {
  const KernelCase::Tensors operands = one.random_operands(options);
  KernelCase::Tensors copies = operands;
  for (at::Tensor& copy : copies) copy = copy.clone();
  const KernelCase::Tensors expected = one.run(Kernels::reference(), copies);
  const KernelCase::Tensors actual = one.run(kernels, operands);
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i)
    worst = std::max(worst, error_of(actual[i], expected[i]));
  return worst;
}

}  // namespace

Json time_kernels(Kernels kernels, const std::vector<KernelCase>& cases,
                  const at::TensorOptions& options, const Roofline& roofline, double seconds) {
  Json rows = Json::array();
  for (const KernelCase& one : cases) {
    const KernelCase::Tensors operands = one.random_operands(options);
    const auto run = [&](Kernels with) { one.run(with, operands); };
    const KernelStats work = tally_of(kernels, options.device(), run);
    const double each = seconds_per_call(
        options.device(), [&] { run(kernels); }, seconds / static_cast<double>(cases.size()));
    const auto rate = [&](bool applies, double amount, double unit) {
      return applies ? Json(amount / each / unit) : Json();
    };
    const bool multiplies = work.flops > 0;
    rows.push_back(
        {{"kernel", one.name},
         {"us", each * 1e6},
         {"gb_per_s", rate(!multiplies, work.bytes, 1e9)},
         {"percent_of_copy", rate(!multiplies, work.bytes, roofline.bytes_per_second / 100)},
         {"percent_of_product", rate(multiplies, work.flops, roofline.flops_per_second / 100)}});
  }
  return rows;
}

Json check_kernels(Kernels kernels, at::Device device) {
  Json rows = Json::array();
  for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
    const bool rounds = dtype == at::kBFloat16;
    Json errors = Json::object();
    for (const KernelSizes& sizes : {kAlignedSizes, kOddSizes}) {
      for (const KernelCase& one : kernel_cases(sizes, device, rounds && has_fp8(device))) {
        errors[one.name] = std::max(errors.value(one.name, 0.0),
                                    worst_error(kernels, one, at::device(device).dtype(dtype)));
      }
    }
    const double allowed = rounds ? kAllowedInBFloat16 : kAllowedInFloat;
    for (const auto& [name, error] : errors.items()) {
      rows.push_back({{"kernel", name},
                      {"precision", rounds ? "bf16" : "fp32"},
                      {"error", error},
                      {"allowed", allowed},
                      {"agrees", error.get<double>() <= allowed}});
    }
  }
  return rows;
}

}  // namespace braid
