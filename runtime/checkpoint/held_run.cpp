#include "runtime/checkpoint/held_run.h"

#include <sys/stat.h>

#include "runtime/monitor/run_files.h"
#include "utils/text.h"

namespace braid {
namespace {

std::shared_ptr<const Descriptor> hold(const std::filesystem::path& path, int flags) {
  Descriptor descriptor(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!descriptor.is_open()) throw std::system_error(errno, std::generic_category(), path);
  return std::make_shared<Descriptor>(std::move(descriptor));
}

// A disk that merely fails says nothing of that.
bool leads_elsewhere(const std::filesystem::path& path, const Descriptor& file) {
  struct stat named{};
  struct stat held{};
  if (stat(path.c_str(), &named) != 0 || fstat(file.get(), &held) != 0)
    return errno == ENOENT || errno == ENOTDIR || errno == ESTALE;
  return named.st_dev != held.st_dev || named.st_ino != held.st_ino;
}

}  // namespace

HeldRun::HeldRun(std::filesystem::path name) : given_(std::move(name)) {
  create_directories(given_);
  folder_ = hold(given_, O_RDONLY | O_DIRECTORY);
  path_ = concat("/proc/self/fd/", folder_->get());
  lock_file_ = hold(path_ / kLockName, O_RDONLY | O_CREAT);
}

bool HeldRun::has_moved() const { return leads_elsewhere(given_, *folder_) && !is_lost(); }

std::filesystem::path HeldRun::name() const { return has_moved() ? read_symlink(path_) : given_; }

std::string HeldRun::named(const std::string& message) const {
  return substituted(message, (path_ / "").string(), (name() / "").string());
}

bool HeldRun::is_lost() const { return leads_elsewhere(path_ / kLockName, *lock_file_); }

uint64_t HeldRun::lock_inode() const {
  struct stat held{};
  fstat(lock_file_->get(), &held);
  return held.st_ino;
}

void HeldRun::check() const {
  if (!is_lost()) return;
  throw std::system_error(ENOENT, std::generic_category(),
                          concat("'", given_.string(), "' has been deleted"));
}

}  // namespace braid
