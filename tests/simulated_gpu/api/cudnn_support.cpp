// Asks the real cuDNN, as its front end's Graph::check_support does with a DeviceProperties.
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <memory>
#include <nlohmann/json.hpp>

#include "tests/simulated_gpu/api/cudnn_descriptor.h"
#include "tests/simulated_gpu/device/report.h"

namespace simulated_gpu {
namespace {

#define REAL(function) reinterpret_cast<decltype(&(function))>(dlsym(RTLD_NEXT, #function))

using RealDescriptor = std::shared_ptr<void>;

RealDescriptor create_real(cudnnBackendDescriptorType_t kind) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  if (REAL(cudnnBackendCreateDescriptor)(kind, &descriptor) != CUDNN_STATUS_SUCCESS)
    fail("the real cuDNN makes no descriptor of kind ", kind);
  return {descriptor, REAL(cudnnBackendDestroyDescriptor)};
}

// Null if cuDNN refuses it or a part. The parts are added to `kept`, and must outlive it.
RealDescriptor rebuild(const CudnnDescriptor& descriptor, std::vector<RealDescriptor>& kept) {
  RealDescriptor real = create_real(descriptor.kind);
  for (const auto& [name, attribute] : descriptor.attributes) {
    if (attribute.type == CUDNN_TYPE_HANDLE) continue;
    std::vector<void*> parts;
    for (const CudnnDescriptor& part : attribute.descriptors) {
      if (!kept.emplace_back(rebuild(part, kept))) return nullptr;
      parts.push_back(kept.back().get());
    }
    const void* const values = parts.empty() ? static_cast<const void*>(attribute.bytes.data())
                                             : static_cast<const void*>(parts.data());
    if (REAL(cudnnBackendSetAttribute)(real.get(), name, attribute.type, attribute.count, values) !=
        CUDNN_STATUS_SUCCESS) {
      return nullptr;
    }
  }
  return REAL(cudnnBackendFinalize)(real.get()) == CUDNN_STATUS_SUCCESS ? real : nullptr;
}

// The keys are those that cuDNN 9.19 writes for CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION.
CudnnDescriptor device_properties() {
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, 0);
  const nlohmann::json properties{{"deviceName", card.name},
                                  {"deviceVer", 100 * card.major + 10 * card.minor},
                                  {"driverVer", CUDART_VERSION},
                                  {"cudaDeviceId", 0},
                                  {"pciDeviceId", 0},
                                  {"isTccDriver", 0},
                                  {"supportCoopLaunch", 1},
                                  {"smClockRateKHz", 1'700'000},
                                  {"memClockRateKHz", 2'600'000},
                                  {"totalGlobalMem", card.totalGlobalMem},
                                  {"l2CacheSize", card.l2CacheSize},
                                  {"multiProcessorCount", card.multiProcessorCount},
                                  {"warpSize", card.warpSize},
                                  {"maxGridSize", card.maxGridSize},
                                  {"maxBlockSize", card.maxThreadsDim},
                                  {"maxThreadsPerBlock", card.maxThreadsPerBlock},
                                  {"maxThreadsPerSM", card.maxThreadsPerMultiProcessor},
                                  {"maxCtasPerSM", card.maxBlocksPerMultiProcessor},
                                  {"regsPerBlock", card.regsPerBlock},
                                  {"maxRegistersPerSM", card.regsPerMultiprocessor},
                                  {"maxSharedMemoryPerBlock", card.sharedMemPerBlock},
                                  {"maxSharedMemoryPerBlockOptin", card.sharedMemPerBlockOptin},
                                  {"reservedSharedMemoryPerBlock", card.reservedSharedMemPerBlock}};
  const std::string json = properties.dump() + '\0';
  return {CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR,
          {{CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
            {CUDNN_TYPE_CHAR, std::ssize(json), {json.begin(), json.end()}}}}};
}

}  // namespace

// It refuses every graph unless the driver has these, though it calls none of them.
// NOLINTBEGIN(readability-identifier-naming)
// clang-format off
#define UNUSED(name) \
  void unused_##name() __asm__(#name); \
  void unused_##name() { fail(#name " is not simulated"); }
UNUSED(cuGetErrorName) UNUSED(cuCtxGetLimit) UNUSED(cuCtxPopCurrent)
UNUSED(cuCtxPushCurrent) UNUSED(cuStreamGetCtx) UNUSED(cuLinkCreate)
UNUSED(cuLinkAddData) UNUSED(cuLinkComplete) UNUSED(cuLinkDestroy)
UNUSED(cuLaunchCooperativeKernel) UNUSED(cuLibraryLoadData) UNUSED(cuLibraryLoadFromFile)
UNUSED(cuLibraryGetKernel) UNUSED(cuLibraryUnload) UNUSED(cuKernelSetAttribute)
UNUSED(cuKernelGetAttribute) UNUSED(cuOccupancyMaxPotentialClusterSize) UNUSED(cuLaunchKernelEx)
    // clang-format on
    // NOLINTEND(readability-identifier-naming)

    bool cudnn_supports(const CudnnDescriptor& graph, cudnnBackendHeurMode_t mode) {
  const auto* const mode_bytes = reinterpret_cast<const uint8_t*>(&mode);
  const CudnnDescriptor question{
      CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
      {{CUDNN_ATTR_ENGINEHEUR_MODE,
        {CUDNN_TYPE_HEUR_MODE, 1, {mode_bytes, mode_bytes + sizeof mode}}},
       {CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, {}, {graph}}},
       {CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
        {CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, {}, {device_properties()}}}}};
  std::vector<RealDescriptor> kept;
  const RealDescriptor heuristics = rebuild(question, kept);
  if (!heuristics) return false;

  // It hands out only those engines that pass their own checks of the graph.
  void* engine = kept.emplace_back(create_real(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)).get();
  int64_t count = 0;
  return REAL(cudnnBackendGetAttribute)(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                                        static_cast<void*>(&engine)) == CUDNN_STATUS_SUCCESS &&
         count > 0;
}

}  // namespace simulated_gpu
