// Preloaded into a rank, this makes its disk misbehave at one chosen moment.
//
//   DISK_FAULT="RANK CALL PART N EFFECT"
//
// On that rank, from the Nth CALL on a path that has PART in it, the EFFECT comes first: `kill`,
// `slow` (0.3 s), `stall` (for ever, without running), `wait` (polling) or `full` (the call fails).
// The last two end once the file that DISK_MENDED names exists. DISK_LOG names a file that gets
// every call on a checkpoint or the metrics.
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string path_of(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor), ignored);
}

bool fails(const std::string& call, const std::string& path) {
  if (path.find("/checkpoints") == std::string::npos && !path.ends_with(".jsonl")) return false;
  if (FILE* log = std::fopen(variable("DISK_LOG").c_str(), "a")) {
    std::fprintf(log, "%s %s\n", call.c_str(), path.c_str());
    std::fclose(log);
  }
  std::string rank;
  std::string wanted;
  std::string part;
  std::string effect;
  int first = 0;
  std::istringstream(variable("DISK_FAULT")) >> rank >> wanted >> part >> first >> effect;
  static std::atomic<int> calls = 0;
  if (rank != variable("RANK") || call != wanted || path.find(part) == std::string::npos ||
      ++calls < first) {
    return false;
  }
  if (effect == "kill") raise(SIGKILL);
  if (effect == "stall") pause();
  const auto is_mended = [] { return std::filesystem::exists(variable("DISK_MENDED")); };
  while (effect == "wait" && !is_mended()) usleep(1000);
  if (effect == "slow") usleep(300'000);
  if (effect == "slow" || is_mended()) return false;
  errno = ENOSPC;
  return true;
}

template <class Function>
Function* real(Function& /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" {

ssize_t write(int descriptor, const void* bytes, size_t count) {
  return fails("write", path_of(descriptor)) ? -1 : real(write, "write")(descriptor, bytes, count);
}

ssize_t pread(int descriptor, void* bytes, size_t count, off_t offset) {
  return fails("read", path_of(descriptor))
             ? -1
             : real(pread, "pread")(descriptor, bytes, count, offset);
}

int fsync(int descriptor) {
  return fails("fsync", path_of(descriptor)) ? -1 : real(fsync, "fsync")(descriptor);
}

int rename(const char* from, const char* to) noexcept {
  return fails("rename", std::string(from) + '>' + to) ? -1 : real(rename, "rename")(from, to);
}

// Releases of libstdc++ remove a folder's files with one or the other.
int unlinkat(int folder, const char* name, int flags) noexcept {
  return fails("remove", path_of(folder) + '/' + name)
             ? -1
             : real(unlinkat, "unlinkat")(folder, name, flags);
}

int remove(const char* path) noexcept {
  return fails("remove", path) ? -1 : real(remove, "remove")(path);
}
}
