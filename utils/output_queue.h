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

// Waits as long as it takes. Returns 0, or an errno.
int write_all(int descriptor, std::string_view text);

// Writes to a pipe, a socket or a terminal on a thread of its own, so that a reader that stalls
// holds up no caller. A file has no reader to wait for, and is written at once. Any thread may
// call. It must be owned by a shared_ptr, which the thread shares until the process ends.
class OutputQueue : public std::enable_shared_from_this<OutputQueue> {
 public:
  enum class Kind : uint8_t {
    result,  // is never dropped
    log,     // its oldest lines make way, and a notice in their place counts them
  };

  struct Losses {
    bool has_lost_result = false;
    int64_t log_lines = 0;  // that no notice has counted
    int error = 0;          // the last errno; 0 if the reader only stalled
  };

  explicit OutputQueue(int descriptor);

  void add(std::string_view text, Kind kind);

  // Whether so many results wait that their writer should pause.
  bool is_backed_up() const;
  void await_room();

  // Returns whether all is written. It waits for a moment, and not at all behind a stalled line.
  bool await_unless_stalled();

  // At the process's end. Results are waited for while `may_wait` says so, and a log's last lines
  // while the reader keeps taking some. What is left then is lost.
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
