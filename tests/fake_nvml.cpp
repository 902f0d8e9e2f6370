#include <array>
#include <cstring>

// One hot GPU, which does not support the query of its utilization.
// NOLINTBEGIN(readability-identifier-naming): NVML's names
namespace {

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;

template <class Value>
int answer(Value* result, Value value) {
  *result = value;
  return 0;
}

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetHandleByUUID(const char* uuid, const void** device) {
  return std::strcmp(uuid, "GPU-1") == 0 ? answer<const void*>(device, "the GPU") : kNotFound;
}
int nvmlDeviceGetTemperature(void* /*device*/, int sensor, unsigned* celsius) {
  return sensor == 0 ? answer(celsius, 88U) : kNotSupported;
}
int nvmlDeviceGetPowerUsage(void* /*device*/, unsigned* milliwatts) {
  return answer(milliwatts, 412500U);
}
int nvmlDeviceGetClockInfo(void* /*device*/, int clock, unsigned* mhz) {
  return answer(mhz, std::array{1U, 1110U, 2619U}.at(clock));
}
int nvmlDeviceGetUtilizationRates(void* /*device*/, void* /*rates*/) { return kNotSupported; }
int nvmlDeviceGetCurrentClocksThrottleReasons(void* /*device*/, unsigned long long* reasons) {
  return answer(reasons, 0x24ULL);
}
}
// NOLINTEND(readability-identifier-naming)
