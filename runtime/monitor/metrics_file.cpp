#include "runtime/monitor/metrics_file.h"

#include <fcntl.h>

#include <cerrno>
#include <fstream>

namespace braid {
namespace {

constexpr size_t kMaxWaitingBytes = 256 << 20;

// A job that was killed, or ran out of disk, may have left half a line.
bool ends_within_a_line(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return file.seekg(-1, std::ios::end) && file.get() != '\n';
}

}  // namespace

MetricsFile::MetricsFile(const std::filesystem::path& path)
    : descriptor_(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
  if (!descriptor_.is_open()) throw std::system_error(errno, std::generic_category());
  if (ends_within_a_line(path)) waiting_ = "\n";
}

int MetricsFile::append(const std::string& line) {
  if (waiting_.size() < kMaxWaitingBytes) waiting_ += line + '\n';
  while (!waiting_.empty()) {
    const ssize_t count = write(descriptor_.get(), waiting_.data(), waiting_.size());
    if (count < 0) return errno;
    waiting_.erase(0, count);
  }
  return 0;
}

}  // namespace braid
