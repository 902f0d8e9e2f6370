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

// The machine's, or the limit of this process's control group if that is less.
int64_t host_memory_bytes();

// Seconds since 1970.
double unix_time();

// Since some moment, by a clock that is never set.
double steady_seconds();

// Ends the process without the libraries' destructors, of which LibTorch's take a tenth of a
// second. The standard streams are finished first, which turns a 0 into a failure if they lose a
// result.
[[noreturn]] void fast_exit(int status);

// If one of the first three descriptors is closed, the next file would take its place and its text.
void fill_closed_standard_streams();

// Raises this process's limit on open files and connections as far as it may.
void raise_fd_limit();

// When this process began, which is well before main() if its libraries are on a slow disk.
double process_start_time();

}  // namespace braid
