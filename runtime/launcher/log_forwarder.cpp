#include "runtime/launcher/log_forwarder.h"

#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <iostream>

#include "runtime/bootstrap/environment.h"
#include "runtime/bootstrap/rank_info.h"
#include "utils/error.h"
#include "utils/printable.h"
#include "utils/standard_streams.h"

namespace braid {
namespace {

constexpr size_t kChunkBytes = 64 << 10;  // all that a pipe holds
constexpr size_t kTailBytes = 4096;
constexpr int kTailLines = 15;
constexpr int kMaxDrainPolls = 200;
constexpr int kPauseMilliseconds = 10;
constexpr std::array kLogNames{"stdout.log", "stderr.log"};

OutputQueue& console_of(int number) { return queue_of(number == 0 ? std::cout : std::cerr); }

UniqueFd open_log(const std::filesystem::path& path) {
  UniqueFd log(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (!log.is_open()) throw std::system_error(errno, std::generic_category(), path.string());
  return log;
}

std::string line_prefix(const LaunchOptions& options, int local_rank, int rank) {
  std::string prefix = environment_variable("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE")
                           .value_or("[${role_name}${local_rank}]:");
  prefix = replace_all(prefix, "${local_rank}", std::to_string(local_rank));
  prefix = replace_all(prefix, "${rank}", std::to_string(rank));
  return replace_all(prefix, "${role_name}", options.role);
}

bool has_unread_bytes(const UniqueFd& pipe) {
  int count = 0;
  return ioctl(pipe.get(), FIONREAD, &count) == 0 && count > 0;
}

}  // namespace

LogForwarder::LogForwarder(const LaunchOptions& options, const std::filesystem::path& folder,
                           int first_rank, std::filesystem::path private_folder,
                           std::atomic<bool>& has_lost_result)
    : folder_(folder),
      private_folder_(std::move(private_folder)),
      first_rank_(first_rank),
      is_training_(options.is_training),
      has_lost_result_(has_lost_result),
      tails_(options.ranks) {
  for (int rank = 0; rank < options.ranks; ++rank) {
    create_directories(folder / std::to_string(rank));
    for (const int number : {0, 1}) {
      Channel& channel =
          channels_.emplace_back(Channel{rank, number, options.streams[rank][number]});
      if (!channel.options.to_file) continue;
      channel.prefix = line_prefix(options, rank, first_rank + rank);
      channel.log = open_log(folder / std::to_string(rank) / kLogNames[number]);
      if (!channel.options.filters.empty())
        filtered_[number] = open_log(folder / concat("filtered_", kLogNames[number]));
    }
  }
  thread_ = std::thread([this] { run(); });
}

LogForwarder::~LogForwarder() {
  closing_.write_end = UniqueFd();
  thread_.join();
}

std::array<UniqueFd, 2> LogForwarder::take_write_ends(int local_rank) {
  const size_t first = 2 * static_cast<size_t>(local_rank);
  return {std::move(channels_[first].pipe.write_end),
          std::move(channels_[first + 1].pipe.write_end)};
}

void LogForwarder::run() {
  std::vector<pollfd> pipes(channels_.size() + 1, {closing_.read_end.get(), POLLIN});
  while (pipes.back().revents == 0) {
    int milliseconds = -1;
    for (size_t i = 0; i < channels_.size(); ++i) {
      const bool pauses = !channels_[i].has_ended && must_pause(channels_[i]);
      pipes[i].fd = pauses || channels_[i].has_ended ? -1 : channels_[i].pipe.read_end.get();
      if (pauses) milliseconds = kPauseMilliseconds;
    }
    if (poll(pipes.data(), pipes.size(), milliseconds) < 0) continue;
    for (size_t i = 0; i < channels_.size(); ++i) {
      if (pipes[i].revents != 0) channels_[i].has_ended = !pump(channels_[i]);
    }
  }
  for (Channel& channel : channels_) {
    while (has_unread_bytes(channel.pipe.read_end)) pump(channel);
    show(channel, "", /*is_last=*/true);
  }
}

// A wrapper may run other commands before and after `braid train`.
OutputQueue::Kind LogForwarder::kind_of(const Channel& channel) const {
  if (is_training_) return OutputQueue::Kind::log;
  const auto info = RankInfo::read(private_folder_, first_rank_ + channel.local_rank);
  return info && info->status < 0 ? OutputQueue::Kind::log : OutputQueue::Kind::result;
}

bool LogForwarder::must_pause(const Channel& channel) const {
  return channel.options.to_console && console_of(channel.number).is_backed_up() &&
         kind_of(channel) == OutputQueue::Kind::result;
}

void LogForwarder::write_log(const Channel& channel, const UniqueFd& log, std::string_view text) {
  const int error = write_all(log.get(), text);
  if (error == 0) return;
  if (kind_of(channel) == OutputQueue::Kind::result) has_lost_result_ = true;
  if (std::exchange(loss_reported_, true)) return;
  std::cerr << concat("braidrun: cannot write the logs in ", printable(folder_.string()), ": ",
                      errno_text(error), '\n');
}

// False once the pipe is closed.
bool LogForwarder::pump(Channel& channel) {
  std::string text(kChunkBytes, '\0');
  {
    const std::scoped_lock lock(mutex_);
    text.resize(std::max<ssize_t>(read(channel.pipe.read_end.get(), text.data(), text.size()), 0));
    std::string& tail = tails_[channel.local_rank];
    tail += text;
    tail.erase(0, tail.size() - std::min(tail.size(), kTailBytes));
  }
  if (channel.options.to_file) write_log(channel, channel.log, text);
  show(channel, text, /*is_last=*/text.empty());
  return !text.empty();
}

void LogForwarder::show(Channel& channel, std::string_view text, bool is_last) {
  if (!channel.options.to_console) return;
  OutputQueue& console = console_of(channel.number);
  const OutputQueue::Kind kind = kind_of(channel);
  if (!channel.options.to_file) return console.add(text, kind);
  std::string& rest = channel.unfinished_line += text;
  const bool must_end = is_last || rest.size() > 2 * kChunkBytes;
  if (must_end && !rest.empty() && !rest.ends_with('\n')) rest += '\n';
  std::istringstream lines(rest.substr(0, rest.rfind('\n') + 1));
  rest.erase(0, rest.rfind('\n') + 1);
  for (std::string line; std::getline(lines, line);) {
    const std::string shown = channel.prefix + line + '\n';
    console.add(shown, kind);
    const auto matches = [&](const std::string& filter) {
      return line.find(filter) != std::string::npos;
    };
    if (std::ranges::none_of(channel.options.filters, matches)) continue;
    write_log(channel, filtered_[channel.number], shown);
  }
}

std::string LogForwarder::last_output(int local_rank) {
  const auto is_behind = [&](const Channel& channel) {
    return channel.local_rank == local_rank && has_unread_bytes(channel.pipe.read_end);
  };
  for (int look = 0; look < kMaxDrainPolls && std::ranges::any_of(channels_, is_behind); ++look) {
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
