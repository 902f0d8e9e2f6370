#include "utils/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "utils/descriptor.h"
#include "utils/files.h"

namespace braid {

MappedFile::MappedFile(const std::filesystem::path& path, std::string_view role, Access access) {
  std::error_code error;
  const size_t size = std::filesystem::file_size(path, error);
  if (error == std::errc::not_supported) {
    throw InputError(role, ": '", path.string(),
                     "' is a pipe or a device; save it to a file first");
  }
  if (error) throw unreadable(path, role, error.value());
  if (size == 0) return;

  const Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!descriptor.is_open()) throw unreadable(path, role, errno);
  void* address = mmap(nullptr, size, PROT_READ, MAP_SHARED, descriptor.get(), 0);
  if (address == MAP_FAILED) throw unreadable(path, role, errno);
  bytes_ = {static_cast<uint8_t*>(address), size};
  if (access == Access::scattered) madvise(address, size, MADV_RANDOM);
}

void MappedFile::request(int64_t offset, int64_t count) const {
  const int64_t slack = offset % sysconf(_SC_PAGESIZE);
  madvise(bytes_.data() + offset - slack, count + slack, MADV_WILLNEED);
}

MappedFile::MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace braid
