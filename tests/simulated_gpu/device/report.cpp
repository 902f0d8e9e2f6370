#include "tests/simulated_gpu/device/report.h"

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <unordered_set>

namespace simulated_gpu {
namespace {

constexpr int kExitViolation = 70;

std::string as_line(const std::string& what) {
  const char* const rank = std::getenv("RANK");
  return text("rank ", rank != nullptr ? rank : "0", ": ", what, '\n');
}

void append(const char* file_variable, const std::string& line) {
  if (const char* const file = std::getenv(file_variable))
    std::ofstream(file, std::ios::app) << line;
}

}  // namespace

void report_violation(const std::string& what) {
  append("SIMULATED_GPU_VIOLATIONS", as_line(what));
  std::fputs(("simulated GPU: " + as_line(what)).c_str(), stderr);
  std::array<void*, 32> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
}

void report_and_exit(const std::string& what) {
  report_violation(what);
  _exit(kExitViolation);
}

void trace(const std::string& what) {
  static std::mutex mutex;
  static auto& seen = *new std::unordered_set<std::string>;
  const std::scoped_lock lock(mutex);
  if (seen.insert(what).second) append("SIMULATED_GPU_TRACE", as_line(what));
}

}  // namespace simulated_gpu
