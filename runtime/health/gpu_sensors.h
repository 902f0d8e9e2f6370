#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace braid {

// A field is empty if NVML is missing or does not report it.
struct GpuReadings {
  std::optional<double> temperature_c;
  std::optional<double> power_w;
  std::optional<double> utilization_percent;
  std::optional<double> clock_mhz;
  std::optional<uint64_t> throttle_bits;  // NVML's clock throttle reasons

  std::vector<std::string> throttle_reasons() const;

  // Thermal or hardware throttling. The power cap does not count: a busy GPU is usually at it.
  bool is_forced_slow() const;
};

// One GPU's sensors, through NVML, which ships with the driver and so is loaded with dlopen.
class GpuSensors {
 public:
  explicit GpuSensors(const std::string& uuid, const char* library = "libnvidia-ml.so.1");
  GpuSensors(const GpuSensors&) = delete;
  GpuSensors& operator=(const GpuSensors&) = delete;
  ~GpuSensors();

  GpuReadings read() const;

 private:
  // Whether the function exists and succeeds.
  template <class... Arguments>
  bool call(const char* function, Arguments... arguments) const;

  template <class Value, class... Arguments>
  std::optional<Value> ask(const char* function, Arguments... arguments) const;

  std::unique_ptr<void, int (*)(void*)> library_;
  bool started_;
  void* device_ = nullptr;
};

}  // namespace braid
