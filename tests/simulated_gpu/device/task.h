#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <string>
#include <vector>

#include "tests/simulated_gpu/device/memory.h"

namespace simulated_gpu {

struct Access {
  AllocationPtr allocation;
  uintptr_t begin;
  uintptr_t end;
  bool writes;
};
using Accesses = std::vector<Access>;

// One piece of work on a stream: a kernel, a copy, or a call of a library.
struct Task {
  Task(std::string its_name, cudaStream_t its_stream);

  // Declares an access, and returns where its bytes lie for `run`.
  void* reads(const void* address, size_t bytes) { return touch(address, bytes, false); }
  void* writes(const void* address, size_t bytes) { return touch(address, bytes, true); }
  void* touch(const void* address, size_t bytes, bool is_write);

  std::string name;
  cudaStream_t stream;
  bool is_captured;
  Accesses accesses;
  size_t largest_operand = 0;

  // Runs on the device's thread, and may add accesses that could not be declared.
  std::function<void(Accesses&)> run;

  // If it is set, it is called in place of `run`, at any size, until it returns true.
  std::function<bool()> poll;

  // Is called once the host knows that the task is done.
  std::function<void()> on_host_sync;

  // On the events' clock. It is made up, so that autotuning has the same winner each time.
  float milliseconds = 1;

  // An allocator's note that a block has a new owner. It is no work of the program's.
  bool is_bookkeeping = false;

  // An ATen operation's CPU form. The launches were those of its dry run.
  bool follows_dry_run = false;

  // A norm of made-up numbers is 0, so that Braid's checks of its libraries pass without values.
  bool is_norm = false;

  // Reported only if the task is to run: cuDNN's front end captures, and drops, work on false
  // addresses.
  std::string violation;
};

// While one lives, the thread's launches are checked and counted, but not queued.
class DryRun {
 public:
  // Thrown by a copy to the host: the caller's next steps would depend on values.
  struct NeedsValues {};

  DryRun();
  DryRun(const DryRun&) = delete;
  DryRun& operator=(const DryRun&) = delete;
  ~DryRun();

  static DryRun* active();

  int launches = 0;
};

}  // namespace simulated_gpu
