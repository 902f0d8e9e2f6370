#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

namespace braid {

// The driver's, or "CPU".
std::string device_name(c10::Device device);

bool has_fp8(c10::Device device);

// The dense bfloat16 FLOP/s of the data sheet, by the name that the driver gives. Absent if
// unknown.
std::optional<double> peak_flops(std::string_view gpu_name);

}  // namespace braid
