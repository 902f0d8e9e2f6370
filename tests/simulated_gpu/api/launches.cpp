// Kernel launches, and the calls by which nvcc's host code registers and launches a kernel.
#include <cuda.h>
#include <cxxabi.h>

#include <cstring>
#include <tuple>
#include <unordered_map>

#include "tests/simulated_gpu/compute/compute.h"
#include "tests/simulated_gpu/device/report.h"
#include "tests/simulated_gpu/device/settings.h"
#include "tests/simulated_gpu/device/streams.h"

namespace simulated_gpu {
namespace {

struct Geometry {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
  cudaStream_t stream;
};

Geometry& pushed_geometry() {
  thread_local Geometry pushed;
  return pushed;
}

// By the address of each one's stub on the host.
class KernelRegistry {
 public:
  struct Kernel {
    const char* mangled_name = "";
    size_t shared_bytes = 48 << 10;  // the most, unless it opts in to more
  };

  static Kernel& of(const void* stub) {
    static KernelRegistry& one = *new KernelRegistry;
    const std::scoped_lock lock(one.mutex_);
    return one.kernels_[stub];
  }

 private:
  std::mutex mutex_;
  std::unordered_map<const void*, Kernel> kernels_;
};

std::string name_of(const void* stub) {
  const char* const mangled = KernelRegistry::of(stub).mangled_name;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : mangled;
}

// The CUDA Programming Guide, "Technical Specifications per Compute Capability".
bool is_within_limits(const Geometry& geometry, size_t most_shared_bytes) {
  const auto& [grid, block, shared_bytes, stream] = geometry;
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  return threads >= 1 && threads <= 1024 && block.z <= 64 &&
         std::min({grid.x, grid.y, grid.z}) >= 1 && grid.x <= INT32_MAX &&
         std::max(grid.y, grid.z) <= 65535 && shared_bytes <= most_shared_bytes;
}

cudaError_t launch(const void* stub, const Geometry& geometry, void** arguments) {
  if (!is_within_limits(geometry, KernelRegistry::of(stub).shared_bytes))
    return refuse(cudaErrorInvalidConfiguration,
                  "a launch past the card's limits: " + name_of(stub));
  Task task("a kernel", geometry.stream);
  if (DryRun::active() == nullptr) {
    thread_local std::unordered_map<const void*, std::string> names;
    if (!names.contains(stub)) names[stub] = name_of(stub);
    bind_kernel(task, names[stub], geometry.grid, geometry.block, arguments);
  }
  return streams().enqueue(std::move(task));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier)
extern "C" {

void** __cudaRegisterFatBinary() {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void** /*binary*/, const char* stub, char* /*code*/, const char* name) {
  KernelRegistry::of(stub).mangled_name = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  return pushed_geometry() = {grid, block, shared, stream}, 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  const Geometry& pushed = pushed_geometry();
  std::tie(*grid, *block, *shared, *stream) =
      std::tie(pushed.grid, pushed.block, pushed.shared_bytes, pushed.stream);
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  return *kernel = stub, cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return launch(stub, {grid, block, shared, stream}, arguments);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* stub, void** arguments) {
  return launch(stub, {how->gridDim, how->blockDim, how->dynamicSmemBytes, how->stream}, arguments);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (value > settings().card.shared_kib_per_block << 10)
    return refuse(cudaErrorInvalidValue, "shared memory past the card's limits: " + name_of(stub));
  return KernelRegistry::of(stub).shared_bytes = value, cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*stub*/) {
  const int version = settings().card.capability;
  *attributes = {
      .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = version, .binaryVersion = version};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int* blocks, const void* /*stub*/, int /*threads*/, size_t /*shared*/, unsigned /*flags*/) {
  return *blocks = 2, cudaSuccess;
}

// For the kernels that ATen compiles with NVRTC, and for CUTLASS's.
CUresult cuModuleLoadData(CUmodule* /*module*/, const void* /*code*/) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  char* const kept = strdup(name);
  KernelRegistry::of(kept).mangled_name = kept;
  return *function = reinterpret_cast<CUfunction>(kept), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void** arguments, void** /*extra*/) {
  const Geometry geometry{{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}, shared, stream};
  return static_cast<CUresult>(launch(function, geometry, arguments));
}

CUresult ignore_tensor_map() __asm__("cuTensorMapEncodeTiled");
CUresult ignore_tensor_map() { return CUDA_SUCCESS; }
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier)

}  // namespace simulated_gpu
