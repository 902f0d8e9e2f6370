#include "utils/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <csetjmp>
#include <csignal>
#include <utility>

#include "utils/files.h"
#include "utils/unique_fd.h"

namespace braid {
namespace {

// While it lives, a SIGBUS of this thread within `bytes` jumps to `landing`.
struct BusErrorTrap {
  explicit BusErrorTrap(std::span<const uint8_t> guarded)
      : bytes(guarded), outer(std::exchange(innermost, this)) {}
  BusErrorTrap(const BusErrorTrap&) = delete;
  BusErrorTrap& operator=(const BusErrorTrap&) = delete;
  ~BusErrorTrap() { innermost = outer; }

  // A signal handler can find the trap only through a global.
  static inline thread_local BusErrorTrap* innermost = nullptr;

  std::span<const uint8_t> bytes;
  BusErrorTrap* outer;
  sigjmp_buf landing;
};

void on_bus_error(int signal, siginfo_t* cause, void* /*context*/) {
  BusErrorTrap* const trap = BusErrorTrap::innermost;
  const auto* const address = static_cast<const uint8_t*>(cause->si_addr);
  if (trap != nullptr && address >= trap->bytes.data() &&
      address < trap->bytes.data() + trap->bytes.size()) {
    siglongjmp(trap->landing, 1);
  }
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void handle_bus_errors() {
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_NODEFER;  // so that the jump has no signal mask to restore
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path, std::string_view role, Access access)
    : path_(path), role_(role) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) {
    throw InputError(role, ": '", path.string(),
                     "' is a pipe or a device; save it to a file first");
  }
  if (error) throw unreadable(path, role, error.value());
  if (size == 0) return;

  const UniqueFd descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!descriptor.is_open() || fstat(descriptor.get(), &mapped_) != 0)
    throw unreadable(path, role, errno);
  handle_bus_errors();
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor.get(), 0);
  if (address == MAP_FAILED) throw unreadable(path, role, errno);
  bytes_ = {static_cast<uint8_t*>(address), size};
  if (access == Access::scattered) madvise(address, size, MADV_RANDOM);
}

void MappedFile::request(int64_t offset, int64_t count) const {
  const int64_t slack = offset % sysconf(_SC_PAGESIZE);
  madvise(bytes_.data() + offset - slack, count + slack, MADV_WILLNEED);
}

void MappedFile::guard(c10::function_ref<void()> reading) const {
  BusErrorTrap trap(bytes_);
  if (sigsetjmp(trap.landing, 0) != 0) throw changed();
  reading();
}

bool MappedFile::was_touched() const {
  struct stat now{};
  if (bytes_.empty() || stat(path_.c_str(), &now) != 0) return false;
  if (now.st_dev != mapped_.st_dev || now.st_ino != mapped_.st_ino) return false;
  if (now.st_size != std::ssize(bytes_)) throw changed();
  return now.st_ctim.tv_sec != mapped_.st_ctim.tv_sec ||
         now.st_ctim.tv_nsec != mapped_.st_ctim.tv_nsec;
}

ChangedFile MappedFile::changed() const {
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path_, error));
  const std::string how =
      error || size == std::ssize(bytes_)
          ? "has been rewritten under the job, or its disk has failed"
          : concat(size < std::ssize(bytes_) ? "has been cut short" : "has grown",
                   " under the job, from ", counted(std::ssize(bytes_), "byte"), " to ",
                   with_commas(size));
  return ChangedFile(role_, ": '", path_, "' ", how, ". Put it back as it was");
}

MappedFile::MappedFile(MappedFile&& other) noexcept
    : path_(std::move(other.path_)),
      role_(std::move(other.role_)),
      mapped_(other.mapped_),
      bytes_(std::exchange(other.bytes_, {})) {}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace braid
