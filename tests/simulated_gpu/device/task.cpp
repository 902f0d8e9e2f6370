#include "tests/simulated_gpu/device/task.h"

#include "tests/simulated_gpu/device/report.h"
#include "tests/simulated_gpu/device/streams.h"

namespace simulated_gpu {
namespace {

thread_local DryRun* active_dry_run = nullptr;

// The same faults as compute-sanitizer's memcheck reports, with each tensor as an allocation.
std::string fault_in(const Access& access, int device) {
  if (!access.allocation) {
    return memory().segment_at(access.begin) ? "touches device memory outside any allocation"
                                             : "is given a host pointer";
  }
  if (access.end > access.allocation->end()) {
    return text("reaches ", access.end - access.allocation->end(),
                " bytes outside an allocation of ", access.allocation->size);
  }
  const int owner = access.allocation->device;
  if (owner != kHost && owner != device) return text("on GPU ", device, " touches GPU ", owner);
  return "";
}

}  // namespace

Task::Task(std::string its_name, cudaStream_t its_stream)
    : name(std::move(its_name)),
      stream(streams().resolve(its_stream)),
      is_captured(streams().is_capturing(stream)) {}

void* Task::touch(const void* address, size_t bytes, bool is_write) {
  if (bytes == 0) return nullptr;
  const uintptr_t begin = address_of(address);
  Access access{memory().allocation_at(begin, is_captured), begin, begin + bytes, is_write};
  if (const std::string fault = fault_in(access, stream->device); !fault.empty()) {
    violation = text(name, ' ', fault);
    return nullptr;
  }
  largest_operand = std::max(largest_operand, bytes);
  return pointer_to(begin + accesses.emplace_back(std::move(access)).allocation->to_backing);
}

DryRun::DryRun() { active_dry_run = this; }
DryRun::~DryRun() { active_dry_run = nullptr; }
DryRun* DryRun::active() { return active_dry_run; }

}  // namespace simulated_gpu
