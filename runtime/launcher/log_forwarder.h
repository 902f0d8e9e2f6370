#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <mutex>
#include <thread>

#include "runtime/launcher/options.h"
#include "utils/output_queue.h"
#include "utils/unique_fd.h"

namespace braid {

// Carries the ranks' output to the console and to their logs, and remembers the last of each. It
// has a thread of its own. A console that is not read loses lines of `braid train`, and holds up
// any other program, whose output may be its result. It never holds up the launcher.
class LogForwarder {
 public:
  // Logs go into `folder`, in one of their own for each local rank. The ranks' notes are in
  // `private_folder`. `has_lost_result` is set if a log does not take one, and must outlive it.
  LogForwarder(const LaunchOptions& options, const std::filesystem::path& folder, int first_rank,
               std::filesystem::path private_folder, std::atomic<bool>& has_lost_result);
  LogForwarder(const LogForwarder&) = delete;
  LogForwarder& operator=(const LogForwarder&) = delete;

  // Passes on what has been written by now.
  ~LogForwarder();

  // For a local rank's stdout and stderr. Each can be taken once.
  std::array<UniqueFd, 2> take_write_ends(int local_rank);

  // The last lines of both streams, for a rank that has ended.
  std::string last_output(int local_rank);

 private:
  struct Channel {
    int local_rank;
    int number;  // 0 for stdout
    StreamOptions options;
    std::string prefix;
    Pipe pipe = Pipe::open();
    UniqueFd log;
    std::string unfinished_line;
    bool has_ended = false;
  };

  void run();
  bool pump(Channel& channel);
  void show(Channel& channel, std::string_view text, bool is_last);
  void write_log(const Channel& channel, const UniqueFd& log, std::string_view text);
  OutputQueue::Kind kind_of(const Channel& channel) const;
  bool must_pause(const Channel& channel) const;

  std::filesystem::path folder_;
  std::filesystem::path private_folder_;
  int first_rank_;
  bool is_training_;
  std::atomic<bool>& has_lost_result_;
  bool loss_reported_ = false;
  std::deque<Channel> channels_;
  std::array<UniqueFd, 2> filtered_;  // by the stream's number
  std::mutex mutex_;
  std::vector<std::string> tails_;  // by local rank
  Pipe closing_ = Pipe::open();
  std::thread thread_;
};

}  // namespace braid
