#pragma once

#include <cuda_bf16.h>

#include <array>
#include <bit>
#include <cstring>

#include "tests/simulated_gpu/compute/grid.h"
#include "tests/simulated_gpu/device/report.h"

// WMMA, cp.async and dynamic shared memory, for a kernel that is compiled as host code. The rules
// are from the CUDA Programming Guide's "Warp Matrix Functions" and "Pipeline Primitives
// Interface". Only accesses to global memory are checked.
#define UNCHECKED __attribute__((noinline, no_sanitize("kernel-address", "alignment")))

// NOLINTBEGIN: the names are CUDA's.
namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };
namespace precision {
struct tf32;
}

// A lane has half a row of the result, and the row of A and the columns of B that make it.
template <class Use, int M, int N, int K, class Element, class Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16);
  static_assert(K == (std::is_same_v<Element, precision::tf32> ? 8 : 16) ||
                std::is_same_v<Use, accumulator>);
  static constexpr int num_elements =
      std::is_same_v<Use, accumulator> ? 8 : (std::is_same_v<Use, matrix_a> ? K : 8 * K);
  float x[num_elements];
};
template <int K>
using Sum = fragment<accumulator, 16, 16, K, float>;
using Left = fragment<matrix_a, 16, 16, 16, __nv_bfloat16, col_major>;
using Right = fragment<matrix_b, 16, 16, 16, __nv_bfloat16, row_major>;

#define LANE_ROW (simulated_gpu::thread_place.thread.x % 32 / 2)
#define LANE_COLUMN (simulated_gpu::thread_place.thread.x % 2 * 8)
#define WIDEN(value) \
  __builtin_bit_cast(float, uint32_t{*reinterpret_cast<const uint16_t*>(&(value))} << 16)

UNCHECKED inline void check_matrix(const void* data, size_t stride_bytes) {
  if (reinterpret_cast<uintptr_t>(data) % 32 != 0 || stride_bytes % 16 != 0)
    simulated_gpu::fail("WMMA needs a 32-byte aligned matrix, and a 16-byte aligned stride");
}

template <int K>
void fill_fragment(Sum<K>& sum, float value) {
  for (float& element : sum.x) element = value;
}

UNCHECKED inline void load_matrix_sync(Left& a, const __nv_bfloat16* data, unsigned stride) {
  check_matrix(data, stride * sizeof *data);
  for (unsigned k = 0; k < 16; ++k) a.x[k] = WIDEN(data[k * stride + LANE_ROW]);
}

UNCHECKED inline void load_matrix_sync(Right& b, const __nv_bfloat16* data, unsigned stride) {
  check_matrix(data, stride * sizeof *data);
  const __nv_bfloat16* const own = data + LANE_COLUMN;
  for (unsigned k = 0; k < 16; ++k) {
    for (unsigned j = 0; j < 8; ++j) b.x[k * 8 + j] = WIDEN(own[k * stride + j]);
  }
}

UNCHECKED inline void gather_floats(float* target, const float* source, unsigned k_stride,
                                    unsigned j_stride, unsigned across) {
  for (unsigned k = 0; k < 8; ++k) {
    for (unsigned j = 0; j < across; ++j) *target++ = source[k * k_stride + j * j_stride];
  }
}

// These come from global memory, so the ends of what a lane loads are checked.
template <class Use, class Layout>
void load_matrix_sync(fragment<Use, 16, 16, 8, precision::tf32, Layout>& part, const float* data,
                      unsigned stride) {
  check_matrix(data, stride * sizeof *data);
  constexpr bool kIsLeft = std::is_same_v<Use, matrix_a>;
  constexpr unsigned kAcross = kIsLeft ? 1 : 8;
  const bool is_k_major = kIsLeft == std::is_same_v<Layout, row_major>;
  const unsigned k_stride = is_k_major ? 1 : stride;
  const unsigned j_stride = is_k_major ? stride : 1;
  const float* const own = data + (kIsLeft ? LANE_ROW : LANE_COLUMN) * j_stride;
  gather_floats(part.x, own, k_stride, j_stride, kAcross);
  part.x[0] = own[0];
  part.x[8 * kAcross - 1] = own[7 * k_stride + (kAcross - 1) * j_stride];
}

// To the nearest with ten bits of mantissa.
inline float __float_to_tf32(float value) {
  return __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, value) + 0x1000) & ~0x1FFFU);
}

template <int K, class A, class B>
UNCHECKED void mma_sync(Sum<K>& d, const A& a, const B& b, const Sum<K>& c) {
  Sum<K> sum = c;
  for (unsigned k = 0; k < K; ++k) {
    for (unsigned j = 0; j < 8; ++j) sum.x[j] += a.x[k] * b.x[k * 8 + j];
  }
  d = sum;
}

template <int K>
void load_matrix_sync(Sum<K>& sum, const float* data, unsigned stride, layout_t) {
  check_matrix(data, stride * sizeof *data);
  for (unsigned j = 0; j < 8; ++j) sum.x[j] = data[LANE_ROW * stride + LANE_COLUMN + j];
}

template <int K>
void store_matrix_sync(float* data, const Sum<K>& sum, unsigned stride, layout_t) {
  check_matrix(data, stride * sizeof *data);
  for (unsigned j = 0; j < 8; ++j) data[LANE_ROW * stride + LANE_COLUMN + j] = sum.x[j];
}

}  // namespace nvcuda::wmma

namespace simulated_gpu {

// A thread's copies in flight. Each target holds NaNs until its batch is waited for.
struct AsyncCopies {
  static constexpr unsigned kMost = 64;

  struct Copy {
    uint4* target;
    uint4 value;
    unsigned batch;
  } copies[kMost];
  unsigned begun;
  unsigned done;
  unsigned batches;
};
inline AsyncCopies async_copies[1024];

UNCHECKED inline void begin_copy(uint4* target, uint4 value) {
  AsyncCopies& own = async_copies[thread_place.thread.x];
  if (own.begun - own.done == AsyncCopies::kMost) fail("so many cp.async are not simulated");
  own.copies[own.begun++ % AsyncCopies::kMost] = {target, value, own.batches};
  *target = {~0U, ~0U, ~0U, ~0U};
}

}  // namespace simulated_gpu

inline void __pipeline_memcpy_async(void* shared, const void* global, size_t bytes) {
  if (bytes != sizeof(uint4) || reinterpret_cast<uintptr_t>(shared) % bytes != 0)
    simulated_gpu::fail("cp.async is simulated only for 16 aligned bytes");
  simulated_gpu::begin_copy(static_cast<uint4*>(shared), *static_cast<const uint4*>(global));
}

UNCHECKED inline void __pipeline_commit() {
  ++simulated_gpu::async_copies[simulated_gpu::thread_place.thread.x].batches;
}

UNCHECKED inline void __pipeline_wait_prior(unsigned pending) {
  auto& own = simulated_gpu::async_copies[simulated_gpu::thread_place.thread.x];
  for (; own.done != own.begun; ++own.done) {
    const auto& copy = own.copies[own.done % own.kMost];
    if (own.batches - copy.batch <= pending) return;
    *copy.target = copy.value;
  }
}

inline void* dynamic_shared_memory() {
  alignas(128) static unsigned char bytes[227 << 10];
  return bytes;
}
// NOLINTEND
