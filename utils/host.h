#pragma once

#include <cstdint>
#include <optional>
#include <string>

// Facts about the machine that this process runs on.
namespace braid {

std::string host_name();

// Absent if unset or empty.
std::optional<std::string> environment_variable(const char* name);

// The cores that this process may run on.
int usable_cores();

// Physical memory, or this process's cgroup limit if that is less.
int64_t host_memory_bytes();

double unix_time();

// A monotonic clock.
double steady_seconds();

// Exits without static destructors, of which LibTorch's take 0.1 s. It flushes the standard streams
// first, and turns status 0 into a failure if a result could not be written.
[[noreturn]] void fast_exit(int status);

// Opens /dev/null on any closed descriptor 0 to 2, or the next file opened would get its output.
void fill_closed_standard_streams();

// Raises the soft RLIMIT_NOFILE to the hard limit.
void raise_fd_limit();

// When this process began, which is well before main() if its libraries are on a slow disk.
double process_start_time();

}  // namespace braid
