#pragma once

#include <string>

// Facts about the machine that this process runs on.
namespace braid {

std::string host_name();

// The cores that this process may run on.
int usable_cores();

// Seconds since 1970.
double unix_time();

// When this process began, which is well before main() if its libraries are on a slow disk.
double process_start_time();

}  // namespace braid
