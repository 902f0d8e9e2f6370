#include "utils/device_info.h"

#include <vector>

#include "utils/gpu.h"

namespace braid {

std::string device_name(c10::Device device) {
  return device.is_cuda() ? gpu_properties(device.index()).name : "CPU";
}

bool has_fp8(c10::Device device) {
  return device.is_cuda() && gpu_properties(device.index()).has_fp8();
}

std::optional<double> peak_flops(std::string_view gpu_name) {
  // The first match counts.
  const std::vector<std::pair<std::string_view, double>> models{
      {"GB200", 2500},   {"B200", 2250},     {"H200 NVL", 835}, {"H200", 989},
      {"H100 NVL", 835}, {"H100 PCIe", 756}, {"H100", 989},     {"A100-", 312},
      {"A100 ", 312},    {"L40S", 362},      {"RTX 4090", 165}};
  for (const auto& [model, teraflops] : models) {
    if (gpu_name.find(model) != std::string_view::npos) return teraflops * 1e12;
  }
  return {};
}

}  // namespace braid
