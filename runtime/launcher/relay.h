#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <mutex>
#include <thread>

#include "runtime/launcher/options.h"
#include "utils/descriptor.h"
#include "utils/output_queue.h"

namespace braid {

// Carries the ranks' output to the console and to their logs, and remembers the last of each. It
// has a thread of its own. A console that is not read loses lines of `braid train`, and holds up
// any other program, whose output may be its result. It never holds up the launcher.
class Relay {
 public:
  // Logs go into `folder`, in one of their own for each local rank. The ranks' notes are in
  // `private_folder`. `has_lost_result` is set if a log does not take one, and must outlive it.
  Relay(const LaunchOptions& options, const std::filesystem::path& folder, int first_rank,
        std::filesystem::path private_folder, std::atomic<bool>& has_lost_result);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  // Passes on what has been written by now.
  ~Relay();

  // For a local rank's stdout and stderr. Each can be taken once.
  std::array<Descriptor, 2> take_inlets(int local_rank);

  // The last lines of both streams, for a rank that has ended.
  std::string last_output(int local_rank);

 private:
  struct Stream {
    int local_rank;
    int number;  // 0 for stdout
    StreamOptions options;
    std::string prefix;
    Pipe pipe = Pipe::open();
    Descriptor log;
    std::string unfinished_line;
    bool has_ended = false;
  };

  void carry();
  bool pass_on(Stream& stream);
  void show(Stream& stream, std::string_view text, bool is_last);
  void write_log(const Stream& stream, const Descriptor& log, std::string_view text);
  OutputQueue::Kind kind_of(const Stream& stream) const;
  bool must_pause(const Stream& stream) const;

  std::filesystem::path folder_;
  std::filesystem::path private_folder_;
  int first_rank_;
  bool is_training_;
  std::atomic<bool>& has_lost_result_;
  bool has_told_of_loss_ = false;
  std::deque<Stream> streams_;
  std::array<Descriptor, 2> filtered_;  // by the stream's number
  std::mutex mutex_;
  std::vector<std::string> tails_;  // by local rank
  Pipe closing_ = Pipe::open();
  std::thread thread_;
};

}  // namespace braid
