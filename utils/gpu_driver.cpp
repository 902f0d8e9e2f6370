#include "utils/gpu_driver.h"

#include <dlfcn.h>

#include <array>

#include "utils/text.h"

namespace braid {
namespace {

template <class... Arguments>
bool call_driver(const char* name, Arguments... arguments) {
  void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  if (driver == nullptr) return false;
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, name));
  return function != nullptr && function(arguments...) == 0;
}

}  // namespace

std::vector<std::string> gpu_bus_ids() {
  int count = 0;
  if (!call_driver("cuInit", 0U) || !call_driver("cuDeviceGetCount", &count)) return {};
  std::vector<std::string> ids(count);
  for (int index = 0; index < count; ++index) {
    int device = 0;
    std::array<char, 32> id{};
    if (call_driver("cuDeviceGet", &device, index)) {
      call_driver("cuDeviceGetPCIBusId", id.data(), static_cast<int>(id.size()), device);
    }
    ids[index] = lower_case(id.data());
  }
  return ids;
}

bool gpu_supports_vmm(int index) {
  constexpr int kVirtualMemoryManagementSupported = 102;  // a CUdevice_attribute
  int device = 0;
  int answer = 0;
  return call_driver("cuDeviceGet", &device, index) &&
         call_driver("cuDeviceGetAttribute", &answer, kVirtualMemoryManagementSupported, device) &&
         answer != 0;
}

}  // namespace braid
