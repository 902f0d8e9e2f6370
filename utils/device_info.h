#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

namespace braid {

// The GPU's name as the driver gives it, or "CPU".
std::string device_name(c10::Device device);

bool has_fp8(c10::Device device);

// The data sheet's dense bfloat16 FLOP/s, for MFU. Absent for an unknown GPU.
std::optional<double> peak_flops(std::string_view gpu_name);

}  // namespace braid
