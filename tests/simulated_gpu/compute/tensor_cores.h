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

// A lane has half a row of the result, and the row of A and the columns of B that make it.
template <class Use, int M, int N, int K, class Element, class Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16 && K == 16);
  static constexpr int num_elements =
      std::is_same_v<Use, accumulator> ? 8 : (std::is_same_v<Use, matrix_a> ? 16 : 128);
  float x[num_elements];
};
using Sum = fragment<accumulator, 16, 16, 16, float>;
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

inline void fill_fragment(Sum& sum, float value) {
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

UNCHECKED inline void mma_sync(Sum& d, const Left& a, const Right& b, const Sum& c) {
  Sum sum = c;
  for (unsigned k = 0; k < 16; ++k) {
    for (unsigned j = 0; j < 8; ++j) sum.x[j] += a.x[k] * b.x[k * 8 + j];
  }
  d = sum;
}

inline void load_matrix_sync(Sum& sum, const float* data, unsigned stride, layout_t) {
  check_matrix(data, stride * sizeof *data);
  for (unsigned j = 0; j < 8; ++j) sum.x[j] = data[LANE_ROW * stride + LANE_COLUMN + j];
}

inline void store_matrix_sync(float* data, const Sum& sum, unsigned stride, layout_t) {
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
