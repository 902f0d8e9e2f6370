#include "runtime/bootstrap/work_lock.h"

#include <sys/stat.h>

#include <thread>

#include "runtime/bootstrap/environment.h"
#include "runtime/bootstrap/stop_signal.h"
#include "utils/error.h"
#include "utils/notice.h"

namespace braid {
namespace {

constexpr std::chrono::milliseconds kLockPollInterval{20};
constexpr int kTriesBeforeNotice = 250;

void exit_if_signalled() {
  const int signal = pending_stop_signal();
  if (signal == 0) return;
  if (is_rank_zero()) print_notice(concat("stopped by ", signal_name(signal), " at start-up"));
  fast_exit(kExitRunAgain);
}

}  // namespace

WorkLock::WorkLock(const std::optional<std::filesystem::path>& file, const std::string& doing,
                   FlightRecorder* recorder)
    : file_(file ? open(file->c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1),
      is_exclusive_(acquire(doing, recorder)),
      bar_(doing) {
  if (recorder != nullptr) task_.emplace(*recorder, doing);
}

// The holder touches the file as it advances.
bool WorkLock::acquire(const std::string& doing, FlightRecorder* recorder) const {
  const std::string waiting = "waiting for the process that is " + doing;
  std::optional<FlightRecorder::Task> task;
  if (recorder != nullptr) task.emplace(*recorder, waiting, FlightRecorder::Task::Kind::waiting);
  std::pair<time_t, int64_t> touched;
  for (int64_t tries = 1;; ++tries) {
    struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(file_.get(), F_OFD_SETLK, &lock) == 0) return true;
    if (errno != EAGAIN && errno != EACCES) return false;
    exit_if_signalled();
    if (tries == kTriesBeforeNotice && is_rank_zero()) print_notice(waiting);
    struct stat status{};
    fstat(file_.get(), &status);
    const decltype(touched) now{status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    if (std::exchange(touched, now) != now && recorder != nullptr) recorder->begin("starting");
    std::this_thread::sleep_for(kLockPollInterval);
  }
}

void WorkLock::advance(int64_t done, int64_t total) {
  exit_if_signalled();
  futimens(file_.get(), nullptr);
  bar_.advance(done, total);
}

}  // namespace braid
