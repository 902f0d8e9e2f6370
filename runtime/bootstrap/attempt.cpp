#include "runtime/bootstrap/attempt.h"

#include <unistd.h>

#include <random>
#include <thread>

#include "runtime/bootstrap/failure.h"
#include "utils/awake_clock.h"
#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

constexpr std::chrono::milliseconds kJoinPollInterval{2};

std::string process_key(int rank) { return concat("process of ", rank); }

Attempt register_rank(const Store& store, const std::string& prefix, int rank) {
  Attempt attempt{environment_variable(kAttemptVariable).value_or(prefix),
                  store.with_prefix(prefix)};
  attempt.store.set(process_key(rank), concat(getpid(), ' ', host_name()));
  attempt.store.add("joined", 1);
  return attempt;
}

std::vector<int> unregistered_ranks(const Store& store, int world) {
  std::vector<int> ranks;
  for (int rank = 0; rank < world; ++rank) {
    if (!store.find(process_key(rank))) ranks.push_back(rank);
  }
  return ranks;
}

// The store may hold keys of an earlier restart or command, and torchrun's nodes may count restarts
// differently. So rank 0 picks a random key prefix, and publishes it under each new ticket number.
Attempt admit_ranks(const Store& store, int world, double seconds) {
  const std::string prefix = new_attempt_name();
  Attempt attempt = register_rank(store, prefix, 0);
  AwakeClock clock;
  for (int64_t admitted = 0; attempt.store.add("joined", 0) < world;) {
    for (const int64_t tickets = store.add("tickets", 0); admitted < tickets;) {
      store.set(concat("welcome ", ++admitted), prefix);
    }
    if (clock.now() > seconds) {
      const std::vector<int> late = unregistered_ranks(attempt.store, world);
      throw FailureError(
          {Failure::Kind::hang,
           concat(ranks_text(late), " did not start within ", duration_text(seconds)), late});
    }
    std::this_thread::sleep_for(kJoinPollInterval);
  }
  attempt.store.set("all joined", "");
  return attempt;
}

}  // namespace

Store open_store(const RankEnvironment& environment) {
  if (environment.world == 1) return Store::in_memory();
  const auto& host = environment.store_host;
  const std::string prefix = concat("braid ", environment.job_name);
  try {
    if (environment.rank != 0 || environment.launcher_serves_store) {
      return Store::connect(host, environment.store_port, kJoinTimeoutSeconds).with_prefix(prefix);
    }
    return Store::serve(listen_for_host(host, environment.store_port)).with_prefix(prefix);
  } catch (const std::system_error& error) {
    throw InputError("rank 0 cannot listen on port ", environment.store_port, ": ",
                     error.code().message(), ". Set MASTER_PORT to a free one");
  }
}

Attempt join_attempt(const Store& store, int rank, int world, double seconds) {
  if (rank == 0) return admit_ranks(store, world, seconds);
  const std::optional<std::string> prefix =
      store.await(concat("welcome ", store.add("tickets", 1)), seconds);
  if (!prefix) throw std::runtime_error("rank 0 did not start within " + duration_text(seconds));
  Attempt attempt = register_rank(store, *prefix, rank);
  // Rank 0 gives up first, since it can say who is missing.
  if (!attempt.store.await("all joined", 2 * seconds))
    throw std::runtime_error("rank 0 froze while the ranks were joining");
  return attempt;
}

std::vector<RankProcess> processes_of(const Store& store, const std::vector<int>& ranks) {
  std::vector<std::string> keys(ranks.size());
  std::ranges::transform(ranks, keys.begin(), process_key);
  std::vector<RankProcess> processes;
  for (const std::string& text : store.multi_get(keys)) {
    RankProcess& process = processes.emplace_back();
    std::istringstream(text) >> process.pid >> process.host;
  }
  return processes;
}

void store_barrier(const Store& store, const std::string& point, int world, double seconds) {
  if (store.add(point, 1) == world) store.set("all " + point, "");
  if (seconds > 0) store.await("all " + point, seconds);
}

std::string new_attempt_name() {
  std::random_device random;
  return concat(std::hex, random(), random());
}

}  // namespace braid
