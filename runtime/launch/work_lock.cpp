#include "runtime/launch/work_lock.h"

#include <sys/stat.h>

#include <thread>

#include "runtime/launch/environment.h"
#include "runtime/launch/stop_signal.h"
#include "utils/error.h"
#include "utils/notice.h"

namespace braid {
namespace {

constexpr std::chrono::milliseconds kBetweenLockTries{20};
constexpr int kTriesBeforeTelling = 250;

void leave_if_asked() {
  const int signal = pending_stop_signal();
  if (signal == 0) return;
  if (is_first_rank()) print_notice(concat("stopped by ", signal_name(signal), " at start-up"));
  exit_at_once(kExitRunAgain);
}

}  // namespace

WorkLock::WorkLock(const std::optional<std::filesystem::path>& file, const std::string& doing,
                   Journal* journal)
    : file_(file ? open(file->c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1),
      is_exclusive_(take_turn(doing, journal)),
      bar_(doing) {
  if (journal != nullptr) task_.emplace(*journal, doing);
}

// The holder touches the file as it advances.
bool WorkLock::take_turn(const std::string& doing, Journal* journal) const {
  const std::string waiting = "waiting for the process that is " + doing;
  std::optional<Journal::Task> task;
  if (journal != nullptr) task.emplace(*journal, waiting, Journal::Task::Kind::waiting);
  std::pair<time_t, int64_t> touched;
  for (int64_t tries = 1;; ++tries) {
    struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(file_.get(), F_OFD_SETLK, &lock) == 0) return true;
    if (errno != EAGAIN && errno != EACCES) return false;
    leave_if_asked();
    if (tries == kTriesBeforeTelling && is_first_rank()) print_notice(waiting);
    struct stat facts{};
    fstat(file_.get(), &facts);
    const decltype(touched) now{facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec};
    if (std::exchange(touched, now) != now && journal != nullptr) journal->begin("starting");
    std::this_thread::sleep_for(kBetweenLockTries);
  }
}

void WorkLock::advance(int64_t done, int64_t total) {
  leave_if_asked();
  futimens(file_.get(), nullptr);
  bar_.advance(done, total);
}

}  // namespace braid
