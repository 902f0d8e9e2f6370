// Braid's device code, compiled unchanged as host code. The compiler puts a call of
// compute/kernel_launch.cpp's checks before each of its loads and stores.
#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <typeinfo>
#include <variant>

#include "tests/simulated_gpu/compute/grid.h"
#include "tests/simulated_gpu/compute/tensor_cores.h"

// NOLINTBEGIN: CUDA's built-ins. With __CUDA_ARCH__ the kernels take their branches for a GPU.
template <class Number>
Number __shfl_xor_sync(unsigned /*lanes*/, Number value, int distance) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = simulated_gpu::shuffle_xor(bits, distance);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

#undef __global__
#undef __device__
#undef __shared__
#undef __launch_bounds__
#define __CUDA_ARCH__ 900
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)
#define __syncthreads simulated_gpu::synchronize_block
#define __syncwarp() static_cast<void>(simulated_gpu::shuffle_xor(0, 0))
#define threadIdx simulated_gpu::thread_place.thread
#define blockIdx simulated_gpu::thread_place.block
#define blockDim simulated_gpu::thread_place.block_size
#define __expf expf
#define __fdividef(a, b) ((a) / (b))
#define __ldcg(address) (*(address))
#define __stwb(address, value) (*(address) = (value))
#define __float_as_int std::bit_cast<int>
#define atomicMax(address, value) (*(address) = std::max(*(address), (value)))
#define asm  // with the next line, this drops a prefetch's PTX
#define volatile(...)
// NOLINTEND

#include "kernels/count_one.cuh"
#include "kernels/fused/launch.h"
#include "kernels/fused/run_rows.cuh"
#include "kernels/gemm/grouped_wgrad.cuh"

namespace simulated_gpu {
namespace {

namespace fused = braid::fused;
namespace wgrad = braid::wgrad;

template <auto Kernel, class... Parameters>
KernelSource source_of(void (* /*kernel*/)(Parameters...), int most_threads) {
  static constexpr std::array kSizes{sizeof(Parameters)...};
  // Flattened, so that its packs stay in registers, which need no checks.
  const auto call = [](void** arguments) __attribute__((flatten)) {
    [&]<size_t... Index>(std::index_sequence<Index...>) {
      Kernel(*static_cast<Parameters*>(arguments[Index])...);
    }(std::index_sequence_for<Parameters...>());
  };
  const auto clear_padding = []([[maybe_unused]] void** arguments) {
#if __has_builtin(__builtin_clear_padding)  // g++ has it, and the linter does not
    (__builtin_clear_padding(static_cast<Parameters*>(*arguments++)), ...);
#endif
  };
  return {typeid(std::integral_constant<decltype(Kernel), Kernel>).name(), call, clear_padding,
          kSizes, most_threads};
}

template <class K, class T, int Width>
KernelSource source_of_rows() {
  constexpr auto kKernel = fused::run_rows<K, fused::Lane<T, Width, fused::GpuTeam>>;
  return source_of<kKernel>(kKernel, fused::kMaxLanes);
}

template <class... K>
auto all_sources(const std::variant<K...>* /*kinds*/) {
  return std::array{source_of<braid::count_one>(braid::count_one, 1024),
                    source_of<wgrad::grouped_wgrad>(wgrad::grouped_wgrad, wgrad::kThreads),
                    source_of_rows<K, float, 1>()...,
                    source_of_rows<K, float, fused::kWidePack>()...,
                    source_of_rows<K, c10::BFloat16, 1>()...,
                    source_of_rows<K, c10::BFloat16, fused::kWidePack>()...};
}

}  // namespace

std::span<const KernelSource> braid_kernels() {
  static const auto sources = all_sources(static_cast<fused::Kernel*>(nullptr));
  return sources;
}

}  // namespace simulated_gpu
