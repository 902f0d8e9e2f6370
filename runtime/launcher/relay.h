#pragma once

#include <deque>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <thread>

#include "runtime/launcher/options.h"
#include "utils/descriptor.h"

namespace braid {

// Carries the ranks' output to the console and to their logs, and remembers the last of each. It
// has a thread of its own, so that a console that is not read holds up no supervision.
class Relay {
 public:
  // Logs go into `folder`, in one of their own for each local rank.
  Relay(const LaunchOptions& options, const std::filesystem::path& folder, int first_rank);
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
    std::ofstream log;
    std::string unfinished_line;
  };

  void carry();
  bool pass_on(Stream& stream);
  void show(Stream& stream, std::string_view text, bool is_last);

  std::filesystem::path folder_;
  std::deque<Stream> streams_;
  std::mutex mutex_;
  std::vector<std::string> tails_;  // by local rank
  Pipe closing_ = Pipe::open();
  std::thread thread_;
};

}  // namespace braid
