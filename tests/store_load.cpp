// Runs the real watchdogs of many simulated ranks, as threads, on one real store, and prints what
// each costs the server. Then one rank freezes, and it prints how soon and whom the others name.
//
//   store_load RANKS SECONDS
#include <deque>
#include <fstream>
#include <future>
#include <iostream>

#include "runtime/health/watchdog.h"
#include "utils/error.h"

namespace braid {
namespace {

constexpr double kTimeoutSeconds = 3;

struct ServerWork {
  double replies = 0;
  double bytes = 0;
  double seconds = 0;
};

ServerWork server_work() {
  for (const std::filesystem::path& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task / "comm") >> name;
    if (!name.starts_with("pt_tcpstore")) continue;
    std::map<std::string, double> io;
    std::ifstream counts(task / "io");
    while (counts >> name) counts >> io[name];
    double nanoseconds = 0;
    std::ifstream(task / "schedstat") >> nanoseconds;
    return {io.at("syscw:"), io.at("rchar:") + io.at("wchar:"), nanoseconds / 1e9};
  }
  throw std::runtime_error("the store's thread was not found");
}

struct SimulatedRank {
  FlightRecorder recorder;
  std::optional<Watchdog> watchdog;
};

std::vector<Store> join_all(int port, int world) {
  std::vector<std::future<Attempt>> joining(world);
  for (int rank = 0; rank < world; ++rank) {
    joining[rank] = std::async(std::launch::async, [=] {
      return join_attempt(Store::connect(kLoopback, port, kJoinTimeoutSeconds), rank, world,
                          kJoinTimeoutSeconds);
    });
  }
  std::vector<Store> stores;
  stores.reserve(world);
  for (std::future<Attempt>& attempt : joining) stores.push_back(attempt.get().store);
  return stores;
}

void keep_moving(std::deque<SimulatedRank>& ranks, double seconds) {
  for (const double end = unix_time() + seconds; unix_time() < end;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    for (SimulatedRank& rank : ranks) rank.recorder.begin_step(1);
  }
}

[[noreturn]] void measure(int world, double seconds) {
  silence_c10d(/*errors_too=*/false);
  Listener listener = listen_for_host(kLoopback, 0);
  const int port = listener.port;
  [[maybe_unused]] const Store server = Store::serve(std::move(listener));
  const std::vector<Store> stores = join_all(port, world);
  std::promise<Failure> verdict;
  std::deque<SimulatedRank> ranks(world);
  for (int rank = 0; rank < world; ++rank) {
    ranks[rank].watchdog.emplace(
        stores[rank], ranks[rank].recorder,
        Watchdog::Settings{{.rank = rank, .world = world, .launcher_serves_store = true},
                           {.data = world},
                           kTimeoutSeconds,
                           [&](const Failure& failure) { verdict.set_value(failure); },
                           [](const Failure& /*failure*/) {}});
  }
  keep_moving(ranks, 1);
  const ServerWork before = server_work();
  const double began = unix_time();
  keep_moving(ranks, seconds);
  const ServerWork after = server_work();
  const double stalled = unix_time();
  const double rank_seconds = world * (stalled - began);

  ranks[world / 2].watchdog.reset();
  const Failure failure = verdict.get_future().get();
  std::cout << json_text(
                   {{"ranks", world},
                    {"requests_per_rank_s", (after.replies - before.replies) / rank_seconds},
                    {"bytes_per_rank_s", (after.bytes - before.bytes) / rank_seconds},
                    {"server_us_per_rank_s", 1e6 * (after.seconds - before.seconds) / rank_seconds},
                    {"frozen", world / 2},
                    {"named", failure.ranks},
                    {"named_after_timeout_s", unix_time() - stalled - kTimeoutSeconds}})
            << '\n';
  fast_exit(0);
}

}  // namespace
}  // namespace braid

int main(int argc, char** argv) try {
  braid::require(argc == 3, "usage: store_load RANKS SECONDS");
  braid::measure(braid::parse_int("RANKS", argv[1], 2, 4096),
                 braid::parse_double("SECONDS", argv[2], 0, 600));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
