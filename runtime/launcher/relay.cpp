#include "runtime/launcher/relay.h"

#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "runtime/launch/environment.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr size_t kChunkBytes = 64 << 10;  // all that a pipe holds
constexpr size_t kTailBytes = 4096;
constexpr int kTailLines = 15;
constexpr int kLooksAtAFullPipe = 200;
constexpr std::array kLogNames{"stdout.log", "stderr.log"};

// A slow console is waited for, and a closed one is done without.
void write_to_console(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count < 0 && errno != EAGAIN && errno != EINTR) return;
    pollfd console{descriptor, POLLOUT};
    if (count < 0) poll(&console, 1, -1);
    if (count > 0) text.remove_prefix(count);
  }
}

std::string line_prefix(const LaunchOptions& options, int local_rank, int rank) {
  std::string prefix = environment_variable("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE")
                           .value_or("[${role_name}${local_rank}]:");
  prefix = substituted(prefix, "${local_rank}", std::to_string(local_rank));
  prefix = substituted(prefix, "${rank}", std::to_string(rank));
  return substituted(prefix, "${role_name}", options.role);
}

bool has_unread_bytes(const Descriptor& pipe) {
  int count = 0;
  return ioctl(pipe.get(), FIONREAD, &count) == 0 && count > 0;
}

}  // namespace

Relay::Relay(const LaunchOptions& options, const std::filesystem::path& folder, int first_rank)
    : folder_(folder), tails_(options.ranks) {
  for (int rank = 0; rank < options.ranks; ++rank) {
    create_directories(folder / std::to_string(rank));
    for (const int number : {0, 1}) {
      Stream& stream = streams_.emplace_back(Stream{rank, number, options.streams[rank][number]});
      if (!stream.options.to_file) continue;
      stream.prefix = line_prefix(options, rank, first_rank + rank);
      stream.log.open(folder / std::to_string(rank) / kLogNames[number], std::ios::binary);
    }
  }
  thread_ = std::thread([this] { carry(); });
}

Relay::~Relay() {
  closing_.inlet = Descriptor();
  thread_.join();
}

std::array<Descriptor, 2> Relay::take_inlets(int local_rank) {
  const size_t first = 2 * static_cast<size_t>(local_rank);
  return {std::move(streams_[first].pipe.inlet), std::move(streams_[first + 1].pipe.inlet)};
}

void Relay::carry() {
  std::vector<pollfd> pipes(streams_.size() + 1, {closing_.outlet.get(), POLLIN});
  for (size_t i = 0; i < streams_.size(); ++i) pipes[i].fd = streams_[i].pipe.outlet.get();
  while (pipes.back().revents == 0) {
    if (poll(pipes.data(), pipes.size(), -1) < 0) continue;
    for (size_t i = 0; i < streams_.size(); ++i) {
      if (pipes[i].revents != 0 && !pass_on(streams_[i])) pipes[i].fd = -1;
    }
  }
  for (Stream& stream : streams_) {
    if (has_unread_bytes(stream.pipe.outlet)) pass_on(stream);
    show(stream, "", /*is_last=*/true);
  }
}

// False once the pipe is closed.
bool Relay::pass_on(Stream& stream) {
  std::string text(kChunkBytes, '\0');
  {
    const std::scoped_lock lock(mutex_);
    text.resize(std::max<ssize_t>(read(stream.pipe.outlet.get(), text.data(), text.size()), 0));
    std::string& tail = tails_[stream.local_rank];
    tail += text;
    tail.erase(0, tail.size() - std::min(tail.size(), kTailBytes));
  }
  if (stream.options.to_file) stream.log << text << std::flush;
  show(stream, text, /*is_last=*/text.empty());
  return !text.empty();
}

void Relay::show(Stream& stream, std::string_view text, bool is_last) {
  if (!stream.options.to_console) return;
  if (!stream.options.to_file) return write_to_console(STDOUT_FILENO + stream.number, text);
  std::string& rest = stream.unfinished_line += text;
  const bool must_end = is_last || rest.size() > 2 * kChunkBytes;
  if (must_end && !rest.empty() && !rest.ends_with('\n')) rest += '\n';
  std::istringstream lines(rest.substr(0, rest.rfind('\n') + 1));
  rest.erase(0, rest.rfind('\n') + 1);
  for (std::string line; std::getline(lines, line);) {
    const std::string shown = stream.prefix + line + '\n';
    write_to_console(STDOUT_FILENO + stream.number, shown);
    const auto matches = [&](const std::string& filter) {
      return line.find(filter) != std::string::npos;
    };
    if (std::ranges::none_of(stream.options.filters, matches)) continue;
    std::ofstream(folder_ / concat("filtered_", kLogNames[stream.number]), std::ios::app) << shown;
  }
}

std::string Relay::last_output(int local_rank) {
  const auto is_behind = [&](const Stream& stream) {
    return stream.local_rank == local_rank && has_unread_bytes(stream.pipe.outlet);
  };
  for (int look = 0; look < kLooksAtAFullPipe && std::ranges::any_of(streams_, is_behind); ++look) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const std::scoped_lock lock(mutex_);
  const std::string& tail = tails_[local_rank];
  const size_t end = tail.find_last_not_of('\n') + 1;
  size_t begin = end;
  for (int lines = 0; begin > 0 && (tail[begin - 1] != '\n' || ++lines < kTailLines);) --begin;
  return tail.substr(begin, end - begin);
}

}  // namespace braid
