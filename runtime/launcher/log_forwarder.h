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

// torchrun's --tee and --redirects: a thread copies the ranks' output to the console and to log
// files, and keeps each rank's tail. A blocked console drops lines of `braid train` but blocks any
// other program, whose output may be its result. It never blocks the launcher.
class LogForwarder {
 public:
  // Logs go in a subfolder of `folder` for each local rank. RankInfo files are in `private_folder`.
  // `has_lost_result` is set if a result cannot be logged, and must outlive the forwarder.
  LogForwarder(const LaunchOptions& options, const std::filesystem::path& folder, int first_rank,
               std::filesystem::path private_folder, std::atomic<bool>& has_lost_result);
  LogForwarder(const LogForwarder&) = delete;
  LogForwarder& operator=(const LogForwarder&) = delete;

  // Flushes what has been written so far.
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
  std::array<UniqueFd, 2> filtered_;  // by Channel::number
  std::mutex mutex_;
  std::vector<std::string> tails_;  // by local rank
  Pipe closing_ = Pipe::open();
  std::thread thread_;
};

}  // namespace braid
