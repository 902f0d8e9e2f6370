// Uses the library's watchdog and detector. From step 3 on, rank 1 has the fault that is named.

#include <thread>

#include "braid/rank.h"

namespace {

using namespace std::chrono_literals;

void take_steps(const braid::Rank& rank, std::string_view fault) {
  braid::StragglerDetector detector;
  detector.configure(rank.mesh, rank.straggler_options);
  for (int64_t step = 1; step <= 40; ++step) {
    rank.begin_step(step);
    const std::string_view own = rank.mesh.rank() == 1 && step >= 3 ? fault : "";
    if (own == "throw") throw std::runtime_error("out of luck");
    if (own == "hang") {
      for (int naps = 0; naps < 600; ++naps) std::this_thread::sleep_for(100ms);
    }
    detector.start();
    std::this_thread::sleep_for(own == "slow" ? 50ms : 5ms);
    detector.stop();
    detector.end_step();
    if (step % 10 == 0) detector.report(1e9, 10);
  }
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::string_view fault = argv[1];
  braid::run_rank({.uses_gpus = false, .timeout_seconds = fault == "hang" ? 5.0 : 120.0},
                  [&](const braid::Rank& rank) { take_steps(rank, fault); });
}
