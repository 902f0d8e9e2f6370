#include <unistd.h>

#include <cmath>
#include <iostream>

#include "runtime/monitor/monitor.h"
#include "tests/support/simulated_job.h"

// The monitor of a simulated job of 1,024 ranks, at step 100,000. Prints its URL, and stays.
namespace braid::test {
namespace {

void add_steps(Progress& progress) {
  std::mt19937 random(1);
  std::normal_distribution<double> normal;
  for (int64_t step = 1; step <= 100'000; ++step) {
    const double trend = 1.7 + 9 * std::pow(static_cast<double>(step), -0.3);
    const bool spikes = step == 61'234;
    const double seconds = 2 * (1 + 0.01 * normal(random)) * (step > 97'000 ? 1.2 : 1);
    progress.add_step({.step = step,
                       .lr = 3e-4,
                       .tokens_seen = step << 22,
                       .loss = trend + 0.02 * normal(random) + (spikes ? 6 : 0),
                       .grad_norm = (trend - 1.7) * (spikes ? 900 : 1 + 0.1 * normal(random)),
                       .seconds = seconds,
                       .tokens_per_s = 0x1p22 / seconds});
    if (step % 5000 != 0) continue;
    const EvalRecord record{step, trend + 0.02, 1 << 20};
    progress.add_eval(record);
    Json event{{"event", "eval"}, {"step", step}, {"time", 1e9}};
    event.update(fields_of(record));
    progress.add_event(event);
  }
}

void serve() {
  SimulatedJob job({.topology = {8, 16, 8}, .uneven_stages = true});
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    timing.compute *= rank == 717 ? 1.2 : 1;
  };
  job.disturb_gpu = [](int rank, GpuReadings& gpu) {
    if (rank == 717) gpu = {89, 540, 100, 1410, 0x20};
  };
  StragglerBoard stragglers(true);
  stragglers.publish(job.roster());
  for (int i = 0; i < 3; ++i) stragglers.publish(job.report());

  Progress progress({{"name", "runs/simulated"},
                     {"family", "llama"},
                     {"parameters", 70e9},
                     {"device", "simulated GPU"},
                     {"precision", "bf16"},
                     {"layout", {{"world", 1024}, {"tensor", 8}, {"pipeline", 16}, {"data", 8}}}},
                    150'000);
  add_steps(progress);
  ControlRequests requests;
  const std::unique_ptr<HttpServer> monitor =
      start_monitor("127.0.0.1", 0, progress, stragglers, requests);
  std::cout << monitor->url() << '\n' << std::flush;
  pause();
}

}  // namespace
}  // namespace braid::test

int main() { braid::test::serve(); }  // NOLINT(bugprone-exception-escape)
