#pragma once

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <span>

// What a kernel's source needs in order to run as host code, with a fibre for each thread.
namespace simulated_gpu {

struct KernelSource {
  const char* type_name;  // of a type whose name holds the kernel's
  void (*call)(void** arguments);
  void (*clear_padding)(void** arguments);  // in which leftovers could look like a pointer
  std::span<const size_t> parameter_sizes;
  int most_threads;  // as its __launch_bounds__ say
};

std::span<const KernelSource> braid_kernels();

// Of the thread that is running.
struct ThreadPlace {
  uint3 thread;
  uint3 block;
  uint3 block_size;
};
inline ThreadPlace thread_place;

void synchronize_block();

// Returns the bits that the lane `distance` away, by exclusive or, has given.
uint64_t shuffle_xor(uint64_t bits, int distance);

}  // namespace simulated_gpu
