#pragma once

#include <sstream>
#include <string>

namespace simulated_gpu {

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream joined;
  (joined << ... << parts);
  return joined.str();
}

// A rule was broken. scripts/simulate_gpu then fails, even if the program swallows the error.
void report_violation(const std::string& what);

[[noreturn]] void report_and_exit(const std::string& what);

// For what CUDA answers with no error code: a card would fault, hang, or give wrong numbers.
template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  report_and_exit(text(parts...));
}

// Adds a line to the file of `--trace`, the first time that this process does that thing.
void trace(const std::string& what);

}  // namespace simulated_gpu
