#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace braid {

// Blocks until all is written. Returns 0, or an errno.
int write_all(int descriptor, std::string_view text);

// An asynchronous writer for a pipe, socket or terminal, so that a stalled reader blocks no caller.
// A regular file is written at once. Thread-safe. It must be owned by a shared_ptr, which its
// thread shares until the process ends.
class OutputQueue : public std::enable_shared_from_this<OutputQueue> {
 public:
  enum class Kind : uint8_t {
    result,  // is never dropped
    log,     // its oldest lines may be dropped, and a notice in their place counts them
  };

  struct Losses {
    bool has_lost_result = false;
    int64_t log_lines = 0;  // that no notice has counted
    int error = 0;          // the last errno; 0 if the reader only stalled
  };

  explicit OutputQueue(int descriptor);

  void add(std::string_view text, Kind kind);

  // Backpressure: whether so many results are queued that their writer should pause.
  bool is_backed_up() const;
  void await_room();

  // Waits until all is written or the oldest entry is 250 ms old. Returns whether all is written.
  bool await_unless_stalled();

  // At exit. Waits for results while `may_wait()` holds, and for a log's last lines while the
  // reader makes progress. The rest is lost.
  void finish(const std::function<bool()>& may_wait);

  Losses losses() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::string text;
    Kind kind;
    Clock::time_point time;
  };

  void write_out(const Entry& entry);
  void serve();

  // These need the lock.
  size_t& bytes_of(Kind kind) { return kind == Kind::result ? result_bytes_ : log_bytes_; }
  bool is_idle() const { return result_bytes_ + log_bytes_ == 0; }
  void drop_logs(size_t bytes_to_keep, Clock::duration least_age);
  void give_up();

  int descriptor_;
  bool has_reader_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Entry> entries_;
  size_t result_bytes_ = 0;  // both include the entry that is being written
  size_t log_bytes_ = 0;
  Clock::time_point oldest_;  // when that entry was added
  int64_t entries_written_ = 0;
  Losses losses_;
  bool has_thread_ = false;
  bool has_given_up_ = false;
};

}  // namespace braid
