#include "runtime/checkpoint/run_handle.h"

#include <sys/stat.h>

#include "utils/run_files.h"
#include "utils/text.h"

namespace braid {
namespace {

std::shared_ptr<const UniqueFd> open_shared(const std::filesystem::path& path, int flags) {
  UniqueFd descriptor(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!descriptor.is_open()) throw std::system_error(errno, std::generic_category(), path);
  return std::make_shared<UniqueFd>(std::move(descriptor));
}

// Whether `path` no longer names `file`. An I/O error counts as no.
bool is_other_file(const std::filesystem::path& path, const UniqueFd& file) {
  struct stat named{};
  struct stat held{};
  if (stat(path.c_str(), &named) != 0 || fstat(file.get(), &held) != 0)
    return errno == ENOENT || errno == ENOTDIR || errno == ESTALE;
  return named.st_dev != held.st_dev || named.st_ino != held.st_ino;
}

}  // namespace

RunHandle::RunHandle(std::filesystem::path name) : given_(std::move(name)) {
  create_directories(given_);
  folder_ = open_shared(given_, O_RDONLY | O_DIRECTORY);
  path_ = concat("/proc/self/fd/", folder_->get());
  lock_file_ = open_shared(path_ / kLockName, O_RDONLY | O_CREAT);
}

bool RunHandle::has_moved() const { return is_other_file(given_, *folder_) && !is_lost(); }

std::filesystem::path RunHandle::name() const { return has_moved() ? read_symlink(path_) : given_; }

std::string RunHandle::with_real_paths(const std::string& message) const {
  return replace_all(message, (path_ / "").string(), (name() / "").string());
}

bool RunHandle::is_lost() const { return is_other_file(path_ / kLockName, *lock_file_); }

uint64_t RunHandle::lock_inode() const {
  struct stat held{};
  fstat(lock_file_->get(), &held);
  return held.st_ino;
}

void RunHandle::check() const {
  if (!is_lost()) return;
  throw std::system_error(ENOENT, std::generic_category(),
                          concat("'", given_.string(), "' has been deleted"));
}

}  // namespace braid
