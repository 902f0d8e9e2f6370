#include "tests/support/replay.h"

#include <algorithm>
#include <stdexcept>
#include <tuple>
#include <utility>

namespace braid::test {
namespace {

constexpr int64_t kUnknown = -1;

struct Exchange {
  std::vector<const Exchange*> partners;
  int64_t posted = kUnknown;
  int64_t started = kUnknown;
  int64_t finished = kUnknown;
};

struct Message {
  const Action* action;
  Exchange* exchange;
};

// One stage: a host that goes through the list, and a stream that goes through the exchanges.
class Player {
 public:
  Player(const Schedule& schedule, bool overlap)
      : schedule_(schedule), exchange_of_(schedule.size()), awaited_(schedule.size()) {
    exchanges_.reserve(schedule.size());
    for (size_t i = 0; i < schedule.size(); ++i) {
      if (!schedule[i].is_transfer()) continue;
      if (i == 0 || !schedule[i].shares_exchange_with(schedule[i - 1])) exchanges_.emplace_back();
      exchange_of_[i] = &exchanges_.back();
      if (const size_t user = first_to_wait(i, overlap); user < schedule.size())
        awaited_[user] = exchange_of_[i];  // the latest, since they finish in order
    }
  }

  // Those to or from `peer`, in order.
  std::vector<Message> messages(bool sent, int own, int peer, int stages) const {
    std::vector<Message> found;
    for (size_t i = 0; i < schedule_.size(); ++i) {
      const Action& action = schedule_[i];
      if (action.is_transfer() && action.is_send() == sent &&
          (own + (action.peer_is_next() ? 1 : stages - 1)) % stages == peer) {
        found.push_back({&action, exchange_of_[i]});
      }
    }
    return found;
  }

  bool advance() {
    const auto before = std::tuple(starts_.size(), stream_, started_);
    run_host();
    run_stream();
    return before != std::tuple(starts_.size(), stream_, started_);
  }

  bool is_done() const {
    return starts_.size() == schedule_.size() && stream_ == exchanges_.size();
  }
  const std::vector<int64_t>& starts() const { return starts_; }

 private:
  size_t first_to_wait(size_t transfer, bool overlap) const {
    const Action& message = schedule_[transfer];
    size_t i = transfer + 1;
    for (int computations = 0; i < schedule_.size(); ++i) {
      const Action& action = schedule_[i];
      if (!overlap && !action.shares_exchange_with(message)) break;
      if (action.is_transfer()) continue;
      const bool uses_it = action.chunk == message.chunk &&
                           action.micro_batch == message.micro_batch &&
                           (action.kind == Action::Kind::forward) != message.peer_is_next();
      if (message.is_send() ? ++computations == 2 : uses_it) break;
    }
    return i;
  }

  void run_host() {
    for (size_t i = starts_.size(); i < schedule_.size(); ++i) {
      if (awaited_[i] != nullptr && awaited_[i]->finished == kUnknown) return;
      if (awaited_[i] != nullptr) clock_ = std::max(clock_, awaited_[i]->finished);
      starts_.push_back(clock_);
      if (exchange_of_[i] != nullptr) exchange_of_[i]->posted = clock_;
      clock_ += ticks_of(schedule_[i]);
    }
  }

  void run_stream() {
    for (; stream_ < exchanges_.size() && exchanges_[stream_].posted != kUnknown; ++stream_) {
      Exchange& exchange = exchanges_[stream_];
      exchange.started =
          std::max(exchange.posted, stream_ > 0 ? exchanges_[stream_ - 1].finished : 0);
      started_ = stream_ + 1;
      int64_t end = exchange.started;
      for (const Exchange* partner : exchange.partners) {
        if (partner->started == kUnknown) return;
        end = std::max(end, partner->started);
      }
      exchange.finished = end;
    }
  }

  const Schedule& schedule_;
  std::vector<Exchange> exchanges_;
  std::vector<Exchange*> exchange_of_;    // by action
  std::vector<const Exchange*> awaited_;  // by action
  std::vector<int64_t> starts_;
  int64_t clock_ = 0;
  size_t stream_ = 0;
  size_t started_ = 0;
};

void pair_off(const std::vector<Player>& players, int from, int to) {
  const auto stages = static_cast<int>(players.size());
  const std::vector<Message> sends = players[from].messages(true, from, to, stages);
  const std::vector<Message> receives = players[to].messages(false, to, from, stages);
  if (sends.size() != receives.size()) throw std::logic_error("a message has only one end");
  for (size_t i = 0; i < sends.size(); ++i) {
    const Action& send = *sends[i].action;
    const Action& receive = *receives[i].action;
    const int goal = send.chunk * stages + from + (send.peer_is_next() ? 1 : -1);
    if (send.peer_is_next() == receive.peer_is_next() || send.micro_batch != receive.micro_batch ||
        goal != receive.chunk * stages + to) {
      throw std::logic_error("two messages crossed");
    }
    sends[i].exchange->partners.push_back(receives[i].exchange);
    receives[i].exchange->partners.push_back(sends[i].exchange);
  }
}

}  // namespace

int64_t ticks_of(const Action& action) {
  if (action.is_transfer()) return 0;
  return action.kind == Action::Kind::backward ? 2 : 1;
}

std::optional<Starts> replay(const std::vector<Schedule>& schedules, bool overlap) {
  const auto stages = static_cast<int>(schedules.size());
  std::vector<Player> players;
  players.reserve(stages);
  for (const Schedule& schedule : schedules) players.emplace_back(schedule, overlap);
  for (int stage = 0; stage < stages; ++stage) {
    pair_off(players, stage, (stage + 1) % stages);
    if (stages > 2) pair_off(players, (stage + 1) % stages, stage);
  }
  for (bool moved = true; std::exchange(moved, false);) {
    for (Player& player : players) moved |= player.advance();
  }
  if (!std::ranges::all_of(players, &Player::is_done)) return {};
  Starts starts;
  for (const Player& player : players) starts.push_back(player.starts());
  return starts;
}

}  // namespace braid::test
