#include "runtime/health/watchdog.h"

#include "utils/patience.h"
#include "utils/text.h"

namespace braid {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kShortestBeat = 0.2;
constexpr double kMostBeatsPerSecond = 10'000;  // of the whole job

// Beyond the two beats in which a live rank hears the alarm: for one that is short of a core.
constexpr double kSecondsToAnswer = 0.5;

// Once the job is ending: for the store, for the run folder, and for another rank's verdict.
constexpr double kLastPatience = 3;

// A cold cache makes a GPU compile and time kernels, which counts as no progress.
constexpr double kPatienceInWarmUp = 5;

struct SilentStore {};

}  // namespace

Watchdog::Watchdog(Store store, Journal& journal, Settings settings)
    : board_(std::move(store), settings.environment.rank, settings.environment.world),
      journal_(journal),
      settings_(std::move(settings)),
      beat_seconds_(std::max(kShortestBeat, settings_.environment.world / kMostBeatsPerSecond)),
      clock_(2.5 * beat_seconds_),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::report(const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  if (!own_failure_ || own_failure_->kind == Failure::Kind::echo) own_failure_ = failure;
  reported_.notify_all();
}

std::optional<Failure> Watchdog::own_failure() {
  const std::scoped_lock lock(mutex_);
  return own_failure_;
}

void Watchdog::pause(double seconds) {
  std::this_thread::sleep_for(Seconds(seconds));
  clock_.now();
}

// The request must own its arguments, since it may be left behind.
template <class Request>
auto Watchdog::ask(Request request) {
  auto reply = caller_.run(std::move(request));
  const double asked = clock_.now();
  while (reply.wait_for(Seconds(beat_seconds_)) != std::future_status::ready) {
    const double patience = is_ending_ || own_failure() ? kLastPatience : settings_.timeout_seconds;
    if (clock_.now() - asked > patience && patience > 0) throw SilentStore();
  }
  return reply.get();
}

void Watchdog::watch(const std::stop_token& stop) {
  Failure cause;
  try {
    if (!beat_until_trouble(stop)) return;
    is_ending_ = true;
    cause = settle();
  } catch (const SilentStore&) {
    cause = settle_without_store("does not answer", /*is_silent=*/true);
  } catch (const std::exception&) {
    cause = settle_without_store("has closed its connection", /*is_silent=*/false);
  }
  const RankEnvironment& here = settings_.environment;
  if (here.rank == 0 && here.world > 1 && !here.launcher_serves_store) {
    pause(2 * beat_seconds_ + kSecondsToAnswer);  // the others have yet to read the verdict
  }
  settings_.leave(cause);
}

// False if it was told to stop first.
bool Watchdog::beat_until_trouble(const std::stop_token& stop) {
  int64_t moves = -1;
  double last_move = 0;
  for (double last_beat = 0; !stop.stop_requested();) {
    const double now = clock_.now();
    const bool has_moved = journal_.has_moved(now - std::exchange(last_beat, now));
    const PulseBoard::Pulse pulse = ask([this, has_moved] { return board_.beat(has_moved); });
    if (std::exchange(moves, pulse.moves) != pulse.moves) last_move = now;
    const double stall = std::max(now - last_move, journal_.whereabouts().errand_stall_seconds);
    stall_limit_ = settings_.timeout_seconds * (journal_.is_warming_up() ? kPatienceInWarmUp : 1);
    // c10d would sleep for a minute, and then abort the process without a word of the cause.
    if (const std::optional<std::string> group = journal_.failed_group())
      report({.kind = Failure::Kind::echo, .message = "NCCL reports an error in the " + *group});
    if (pulse.alarm || (stall_limit_ > 0 && stall >= stall_limit_)) return true;
    std::unique_lock lock(mutex_);
    if (reported_.wait_for(lock, stop, Seconds(beat_seconds_),
                           [&] { return own_failure_.has_value(); }))
      return true;
  }
  return false;
}

Failure Watchdog::settle() {
  const std::optional<Failure> own = own_failure();
  const bool knows_cause = own && own->kind != Failure::Kind::echo;
  if (!knows_cause) {
    if (std::optional<Failure> verdict = call_the_roll(own ? own->message : "")) return *verdict;
  }
  const auto find_cause = [&] {
    if (knows_cause) return *own;
    return ask([this] {
      return diagnose(board_.answers(), settings_.topology, stall_limit_,
                      [&](const std::vector<int>& ranks) { return board_.processes(ranks); });
    });
  };
  if (!ask([this] { return board_.claim_verdict(); })) {
    for (const double since = clock_.now(); clock_.now() - since < 2 * kLastPatience;) {
      if (auto verdict = ask([this] { return board_.verdict(); })) return *verdict;
      pause(beat_seconds_ / 2);
    }
  }
  // Announced before it is published, since a launcher may kill all ranks once the first has left.
  Failure cause = find_cause();
  announce(cause);
  ask([this, cause] { board_.publish(cause); });
  return cause;
}

// Returns when the time to answer is over, and sooner with another rank's verdict.
std::optional<Failure> Watchdog::call_the_roll(const std::string& lost_contact) {
  RollAnswer answer{journal_.whereabouts(), lost_contact};
  if (answer.where.errand_stall_seconds < settings_.timeout_seconds / 2)
    answer.where.stalled_errand.clear();
  ask([this, answer] { board_.answer(answer); });
  const double deadline = clock_.now() + 2 * beat_seconds_ + kSecondsToAnswer;
  while (true) {
    if (std::optional<Failure> verdict = ask([this] { return board_.verdict(); })) return verdict;
    if (clock_.now() >= deadline || ask([this] { return board_.have_all_answered(); })) return {};
    pause(beat_seconds_ / 2);
  }
}

// The ranks cannot agree now, so who speaks is fixed.
Failure Watchdog::settle_without_store(const std::string& trouble, bool is_silent) {
  const RankEnvironment& here = settings_.environment;
  const std::optional<Failure> own = own_failure();
  if (own && own->kind != Failure::Kind::echo) {
    announce(*own);
    return *own;
  }
  Failure cause{.kind = Failure::Kind::echo, .step = journal_.whereabouts().step};
  cause.message = concat("the store at ", here.store_host, " port ", here.store_port, ' ', trouble);
  if (here.launcher_serves_store) {
    cause.message += ": its launcher is gone, frozen or cut off";
  } else {
    cause.kind = is_silent ? Failure::Kind::hang : Failure::Kind::crash;
    cause.ranks = {0};
    cause.hosts = {here.one_machine() ? host_name() : here.store_host};
    cause.message = concat("at step ", cause.step, ", rank 0 (on ", cause.hosts.front(), ") is ",
                           is_silent ? "frozen or cut off" : "gone", ": it serves the store, and ",
                           cause.message);
  }
  const bool speaks = here.launcher_serves_store ? here.local_rank == 0 : here.rank == 1;
  speaks ? announce(cause) : pause(kLastPatience);
  return cause;
}

void Watchdog::announce(const Failure& failure) const {
  run_or_abandon(kLastPatience, [announce = settings_.announce, failure] { announce(failure); });
}

}  // namespace braid
