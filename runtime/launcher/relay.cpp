#include "runtime/launcher/relay.h"

#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <iostream>

#include "runtime/launch/environment.h"
#include "runtime/launch/rank_note.h"
#include "utils/error.h"
#include "utils/printable.h"
#include "utils/standard_streams.h"

namespace braid {
namespace {

constexpr size_t kChunkBytes = 64 << 10;  // all that a pipe holds
constexpr size_t kTailBytes = 4096;
constexpr int kTailLines = 15;
constexpr int kLooksAtAFullPipe = 200;
constexpr int kMillisecondsOfAPause = 10;
constexpr std::array kLogNames{"stdout.log", "stderr.log"};

OutputQueue& console_of(int number) { return queue_of(number == 0 ? std::cout : std::cerr); }

Descriptor open_log(const std::filesystem::path& path) {
  Descriptor log(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!log.is_open()) throw std::system_error(errno, std::generic_category(), path.string());
  return log;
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

Relay::Relay(const LaunchOptions& options, const std::filesystem::path& folder, int first_rank,
             std::filesystem::path private_folder, std::atomic<bool>& has_lost_result)
    : folder_(folder),
      private_folder_(std::move(private_folder)),
      first_rank_(first_rank),
      is_training_(options.is_training),
      has_lost_result_(has_lost_result),
      tails_(options.ranks) {
  for (int rank = 0; rank < options.ranks; ++rank) {
    create_directories(folder / std::to_string(rank));
    for (const int number : {0, 1}) {
      Stream& stream = streams_.emplace_back(Stream{rank, number, options.streams[rank][number]});
      if (!stream.options.to_file) continue;
      stream.prefix = line_prefix(options, rank, first_rank + rank);
      stream.log = open_log(folder / std::to_string(rank) / kLogNames[number]);
      if (!stream.options.filters.empty())
        filtered_[number] = open_log(folder / concat("filtered_", kLogNames[number]));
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
  while (pipes.back().revents == 0) {
    int milliseconds = -1;
    for (size_t i = 0; i < streams_.size(); ++i) {
      const bool pauses = !streams_[i].has_ended && must_pause(streams_[i]);
      pipes[i].fd = pauses || streams_[i].has_ended ? -1 : streams_[i].pipe.outlet.get();
      if (pauses) milliseconds = kMillisecondsOfAPause;
    }
    if (poll(pipes.data(), pipes.size(), milliseconds) < 0) continue;
    for (size_t i = 0; i < streams_.size(); ++i) {
      if (pipes[i].revents != 0) streams_[i].has_ended = !pass_on(streams_[i]);
    }
  }
  for (Stream& stream : streams_) {
    while (has_unread_bytes(stream.pipe.outlet)) pass_on(stream);
    show(stream, "", /*is_last=*/true);
  }
}

// A wrapper may run other commands before and after `braid train`.
OutputQueue::Kind Relay::kind_of(const Stream& stream) const {
  if (is_training_) return OutputQueue::Kind::log;
  const auto note = RankNote::read(private_folder_, first_rank_ + stream.local_rank);
  return note && note->status < 0 ? OutputQueue::Kind::log : OutputQueue::Kind::result;
}

bool Relay::must_pause(const Stream& stream) const {
  return stream.options.to_console && console_of(stream.number).is_backed_up() &&
         kind_of(stream) == OutputQueue::Kind::result;
}

void Relay::write_log(const Stream& stream, const Descriptor& log, std::string_view text) {
  const int error = write_all(log.get(), text);
  if (error == 0) return;
  if (kind_of(stream) == OutputQueue::Kind::result) has_lost_result_ = true;
  if (std::exchange(has_told_of_loss_, true)) return;
  std::cerr << concat("braidrun: cannot write the logs in ", printable(folder_.string()), ": ",
                      errno_text(error), '\n');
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
  if (stream.options.to_file) write_log(stream, stream.log, text);
  show(stream, text, /*is_last=*/text.empty());
  return !text.empty();
}

void Relay::show(Stream& stream, std::string_view text, bool is_last) {
  if (!stream.options.to_console) return;
  OutputQueue& console = console_of(stream.number);
  const OutputQueue::Kind kind = kind_of(stream);
  if (!stream.options.to_file) return console.add(text, kind);
  std::string& rest = stream.unfinished_line += text;
  const bool must_end = is_last || rest.size() > 2 * kChunkBytes;
  if (must_end && !rest.empty() && !rest.ends_with('\n')) rest += '\n';
  std::istringstream lines(rest.substr(0, rest.rfind('\n') + 1));
  rest.erase(0, rest.rfind('\n') + 1);
  for (std::string line; std::getline(lines, line);) {
    const std::string shown = stream.prefix + line + '\n';
    console.add(shown, kind);
    const auto matches = [&](const std::string& filter) {
      return line.find(filter) != std::string::npos;
    };
    if (std::ranges::none_of(stream.options.filters, matches)) continue;
    write_log(stream, filtered_[stream.number], shown);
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
