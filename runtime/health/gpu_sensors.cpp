#include "runtime/health/gpu_sensors.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>

namespace braid {
namespace {

// From nvml.h, which not every CUDA toolkit has.
constexpr int kNvmlSuccess = 0;
constexpr int kDieSensor = 0;
constexpr int kSmClock = 1;
struct Utilization {
  unsigned gpu;
  unsigned memory;
};

struct ThrottleReason {
  uint64_t bit;
  const char* name;
  bool forced;
};

constexpr std::array<ThrottleReason, 6> kThrottleReasons{{{0x02, "clock setting", false},
                                                          {0x04, "power cap", false},
                                                          {0x08, "hardware slowdown", true},
                                                          {0x20, "software thermal", true},
                                                          {0x40, "hardware thermal", true},
                                                          {0x80, "power brake", true}}};

}  // namespace

std::vector<std::string> GpuReadings::throttle_reasons() const {
  std::vector<std::string> names;
  for (const ThrottleReason& reason : kThrottleReasons) {
    if ((throttle_bits.value_or(0) & reason.bit) != 0) names.emplace_back(reason.name);
  }
  return names;
}

bool GpuReadings::is_forced_slow() const {
  return std::ranges::any_of(kThrottleReasons, [&](const ThrottleReason& reason) {
    return reason.forced && (throttle_bits.value_or(0) & reason.bit) != 0;
  });
}

template <class... Arguments>
bool GpuSensors::call(const char* function, Arguments... arguments) const {
  if (!library_) return false;
  const auto found = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_.get(), function));
  return found != nullptr && found(arguments...) == kNvmlSuccess;
}

template <class Value, class... Arguments>
std::optional<Value> GpuSensors::ask(const char* function, Arguments... arguments) const {
  Value value{};
  if (device_ == nullptr || !call(function, device_, arguments..., &value)) return {};
  return value;
}

GpuSensors::GpuSensors(const std::string& uuid, const char* library)
    : library_(dlopen(library, RTLD_LAZY | RTLD_NODELETE), dlclose), started_(call("nvmlInit_v2")) {
  // By UUID, since NVML's numbering ignores CUDA_VISIBLE_DEVICES.
  if (started_ && !call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &device_)) device_ = nullptr;
}

GpuSensors::~GpuSensors() {
  if (started_) call("nvmlShutdown");
}

GpuReadings GpuSensors::read() const {
  GpuReadings readings{.temperature_c = ask<unsigned>("nvmlDeviceGetTemperature", kDieSensor),
                       .clock_mhz = ask<unsigned>("nvmlDeviceGetClockInfo", kSmClock),
                       .throttle_bits = ask<uint64_t>("nvmlDeviceGetCurrentClocksThrottleReasons")};
  if (const auto milliwatts = ask<unsigned>("nvmlDeviceGetPowerUsage"))
    readings.power_w = *milliwatts / 1000.0;
  if (const auto use = ask<Utilization>("nvmlDeviceGetUtilizationRates"))
    readings.utilization_percent = use->gpu;
  return readings;
}

}  // namespace braid
