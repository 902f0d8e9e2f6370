// What the CUDA runtime, the driver and NVML say of the cards. This library's soname is the
// driver's, so that dlopen finds it too.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <utility>

#include "tests/simulated_gpu/device/report.h"
#include "tests/simulated_gpu/device/settings.h"
#include "tests/simulated_gpu/device/streams.h"

namespace simulated_gpu {
namespace {

[[gnu::constructor]] void load_compute_library() {
  if (dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr) return;
  if (dlopen("libsimulated_compute.so", RTLD_LAZY | RTLD_GLOBAL) == nullptr) fail(dlerror());
}

int gpu_count() { return static_cast<int>(settings().gpus.size()); }

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(this_thread().last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return this_thread().last_error; }

cudaError_t cudaDriverGetVersion(int* version) { return *version = CUDA_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = this_thread().device, cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = gpu_count();
  return *count > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= gpu_count())
    return refuse(cudaErrorInvalidDevice, text("there is no GPU ", device));
  this_thread().device = device;
  streams().resolve(nullptr);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  const Card& card = settings().card;
  cudaDeviceProp& its = *properties = {};
  std::snprintf(its.name, sizeof its.name, "%s", card.name);
  its.pciBusID = settings().gpus.at(device) + 1;
  its.uuid.bytes[15] = static_cast<char>(its.pciBusID);
  its.major = card.capability / 10;
  its.minor = card.capability % 10;
  its.totalGlobalMem = card.memory_mib << 20;
  its.l2CacheSize = card.l2_mib << 20;
  its.multiProcessorCount = card.multiprocessors;
  its.maxThreadsPerMultiProcessor = card.threads_per_multiprocessor;
  its.maxBlocksPerMultiProcessor = card.blocks_per_multiprocessor;
  its.warpSize = 32;
  its.maxThreadsPerBlock = its.maxThreadsDim[0] = its.maxThreadsDim[1] = 1024;
  its.maxThreadsDim[2] = 64;
  its.maxGridSize[0] = INT32_MAX;
  its.maxGridSize[1] = its.maxGridSize[2] = 65535;
  its.regsPerBlock = its.regsPerMultiprocessor = 65536;
  its.sharedMemPerBlock = 48 << 10;
  its.sharedMemPerBlockOptin = card.shared_kib_per_block << 10;
  its.reservedSharedMemPerBlock = 1 << 10;
  its.sharedMemPerMultiprocessor = its.sharedMemPerBlockOptin + its.reservedSharedMemPerBlock;
  its.unifiedAddressing = 1;
  return cudaSuccess;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  cudaDeviceProp its;
  cudaGetDeviceProperties(&its, device);
  const std::map<CUdevice_attribute, size_t> known{
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, its.major},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, its.minor},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, its.multiProcessorCount},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, its.sharedMemPerBlock},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, its.sharedMemPerBlockOptin},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, its.sharedMemPerMultiprocessor},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, its.maxGridSize[0]},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, its.maxThreadsPerMultiProcessor},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, its.maxThreadsPerBlock},
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, its.warpSize},
      {CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, is_broken("vmm") ? 0 : 1}};
  *value = known.contains(attribute) ? static_cast<int>(known.at(attribute)) : 0;
  return CUDA_SUCCESS;
}

// The runtime numbers its attributes as the driver does.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  cuDeviceGetAttribute(value, static_cast<CUdevice_attribute>(attribute), device);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  std::snprintf(id, size, "0000:%02x:00.0", settings().gpus.at(device) + 1);
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*device*/, int /*peer*/) {
  return *can = 0, cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function,
                                             unsigned /*version*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* result) {
  void (*const absent)() = [] { fail("a call of the driver's is not simulated"); };
  *function = dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(absent);
  if (result != nullptr) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

CUresult cuInit(unsigned /*flags*/) {
  return gpu_count() > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = gpu_count(), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int index) { return *device = index, CUDA_SUCCESS; }

CUresult cuDeviceGetPCIBusId(char* id, int size, CUdevice device) {
  cudaDeviceGetPCIBusId(id, size, device);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = streams().has_context(device) ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return *context = reinterpret_cast<CUcontext>(streams().resolve(nullptr)), CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult /*error*/, const char** words) {
  return *words = "an error of the simulated driver's", CUDA_SUCCESS;
}

// The real NVRTC and cuDNN ask for the driver's private tables, and do without.
CUresult cuGetExportTable(const void** table, const CUuuid* /*id*/) {
  return *table = nullptr, CUDA_ERROR_NOT_SUPPORTED;
}

// NVML's 0 is success, and its 3 "not supported". LibTorch wants the last five when memory runs
// out.
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetHandleByUUID(const char* /*id*/, void** device) { return *device = &memory(), 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void** device) {
  return nvmlDeviceGetHandleByUUID(id, device);
}
int nvmlDeviceGetTemperature(void* /*device*/, int /*sensor*/, unsigned* celsius) {
  return *celsius = 40, 0;
}
int nvmlDeviceGetComputeRunningProcesses(void* /*device*/, unsigned* count) {
  return *count = 0, 0;
}
int nvmlSystemGetCudaDriverVersion_v2(int* version) { return *version = CUDA_VERSION, 0; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return 3; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return 3; }
int nvmlDeviceGetGpuFabricInfoV() { return 3; }
}
// NOLINTEND(readability-identifier-naming)

}  // namespace simulated_gpu
