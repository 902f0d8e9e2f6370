#include "utils/output_queue.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "utils/signals.h"
#include "utils/text.h"

namespace braid {
namespace {

// A log line is dropped once it has waited this long and is not among the newest bytes. So neither
// a burst nor a trickle during a long stall is cut.
constexpr std::chrono::seconds kLongestWaitOfALine{2};
constexpr size_t kNewestLogBytes = 64 << 10;
constexpr size_t kMaxLogBytes = 16 << 20;

constexpr size_t kMaxResultBytes = 1 << 20;
constexpr std::chrono::milliseconds kTimeUntilStalled{250};

// At exit: how long a reader may take nothing, and how much of the log a slow one still gets.
constexpr std::chrono::seconds kPatienceWithAReader{5};
constexpr size_t kLastLogBytes = 4096;

constexpr int kLargestPipeBytes = 1 << 20;  // Linux's usual limit, without privileges

bool may_stall(int descriptor) {
  struct stat facts{};
  fstat(descriptor, &facts);
  return S_ISFIFO(facts.st_mode) || S_ISSOCK(facts.st_mode) || isatty(descriptor) == 1;
}

// A pipe's contents outlive its writer, so a pager can still read the last lines later.
void enlarge_if_pipe(int descriptor) {
  if (fcntl(descriptor, F_GETPIPE_SZ) < kLargestPipeBytes)
    fcntl(descriptor, F_SETPIPE_SZ, kLargestPipeBytes);
}

std::string notice_of_dropping(int64_t lines) {
  if (lines == 0) return "";
  return concat("notice  dropped ", counted(lines, "line"),
                " here, which the output did not take; metrics.jsonl has every record\n");
}

}  // namespace

int write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count < 0 && errno != EAGAIN && errno != EINTR) return errno;
    pollfd writable{descriptor, POLLOUT};
    if (count < 0) poll(&writable, 1, -1);
    if (count > 0) text.remove_prefix(count);
  }
  return 0;
}

OutputQueue::OutputQueue(int descriptor)
    : descriptor_(descriptor), has_reader_(may_stall(descriptor)) {}

void OutputQueue::add(std::string_view text, Kind kind) {
  if (text.empty()) return;
  const Clock::time_point now = Clock::now();
  if (!has_reader_) return write_out({std::string(text), kind, now});
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(has_thread_, true))
    start_signal_free_thread([self = shared_from_this()] { self->serve(); });
  if (is_idle()) oldest_ = now;
  bytes_of(kind) += text.size();
  while (!text.empty()) {
    const size_t last = kind == Kind::log ? text.find('\n') : std::string_view::npos;
    const std::string_view part = text.substr(0, std::min(last, text.size()) + 1);
    entries_.push_back({std::string(part), kind, now});
    text.remove_prefix(part.size());
  }
  drop_logs(kNewestLogBytes, kLongestWaitOfALine);
  drop_logs(kMaxLogBytes, {});
  changed_.notify_all();
}

// The newest entry is never dropped, so the notice of dropped lines gets written with it.
void OutputQueue::drop_logs(size_t bytes_to_keep, Clock::duration least_age) {
  const Clock::time_point latest = Clock::now() - least_age;
  auto entry = entries_.begin();
  while (log_bytes_ > bytes_to_keep && entries_.end() - entry > 1 && entry->time <= latest) {
    if (entry->kind == Kind::result) {
      ++entry;
      continue;
    }
    log_bytes_ -= entry->text.size();
    losses_.log_lines += std::ranges::count(entry->text, '\n');
    entry = entries_.erase(entry);
  }
}

void OutputQueue::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !entries_.empty(); });
    const Entry entry = std::move(entries_.front());
    entries_.pop_front();
    oldest_ = entry.time;
    lock.unlock();
    write_out(entry);
    lock.lock();
    bytes_of(entry.kind) -= entry.text.size();
    ++entries_written_;
    changed_.notify_all();
  }
}

void OutputQueue::write_out(const Entry& entry) {
  std::unique_lock lock(mutex_);
  const int64_t dropped = losses_.log_lines;
  lock.unlock();
  const int error = write_all(descriptor_, notice_of_dropping(dropped) + entry.text);
  lock.lock();
  if (error == 0) {
    losses_.log_lines -= std::min(dropped, losses_.log_lines);
    return;
  }
  losses_.error = error;
  losses_.has_lost_result |= entry.kind == Kind::result;
  if (entry.kind == Kind::log) losses_.log_lines += std::ranges::count(entry.text, '\n');
}

bool OutputQueue::is_backed_up() const {
  const std::scoped_lock lock(mutex_);
  return result_bytes_ > kMaxResultBytes;
}

void OutputQueue::await_room() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return result_bytes_ <= kMaxResultBytes; });
}

bool OutputQueue::await_unless_stalled() {
  std::unique_lock lock(mutex_);
  return changed_.wait_until(lock, oldest_ + kTimeUntilStalled, [&] { return is_idle(); });
}

void OutputQueue::finish(const std::function<bool()>& may_wait) {
  if (await_unless_stalled()) return;
  enlarge_if_pipe(descriptor_);
  std::unique_lock lock(mutex_);
  if (has_given_up_) return;
  while (result_bytes_ > 0 && may_wait()) changed_.wait_for(lock, kTimeUntilStalled);
  for (int64_t before = -1; std::exchange(before, entries_written_) != entries_written_;) {
    if (changed_.wait_for(lock, kPatienceWithAReader, [&] { return is_idle(); })) return;
    drop_logs(kLastLogBytes, {});
  }
  give_up();
}

void OutputQueue::give_up() {
  has_given_up_ = true;
  losses_.has_lost_result |= result_bytes_ > 0;
  size_t waiting_bytes = 0;
  for (const Entry& entry : entries_) {
    if (entry.kind == Kind::result) continue;
    ++losses_.log_lines;
    waiting_bytes += entry.text.size();
  }
  if (waiting_bytes < log_bytes_) ++losses_.log_lines;  // the one that is being written
}

OutputQueue::Losses OutputQueue::losses() const {
  const std::scoped_lock lock(mutex_);
  return losses_;
}

}  // namespace braid
