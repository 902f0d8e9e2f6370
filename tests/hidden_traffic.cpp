// A benchmark: how much of each axis's communication hides behind compute.
//
// Two ranks train over Gloo, behind a simulated slow link that carries one operation at a time.
// Each layout's step is timed with no delay, with the delay and no overlap, and with both. The
// program fails if those do not all end with the same weights.
#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/scalar_tensor.h>

#include <chrono>
#include <future>
#include <iomanip>
#include <iostream>
#include <thread>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "parallel/comm/gloo.h"
#include "runtime/engine.h"
#include "runtime/launch/network.h"
#include "runtime/model/transformer.h"

namespace braid {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int64_t kSequenceLength = 256;
constexpr int kTimedSteps = 15;

class SlowLink final : public Transport {
 public:
  SlowLink(std::unique_ptr<Transport> real, double seconds_per_byte)
      : real_(std::move(real)), seconds_per_byte_(seconds_per_byte) {}

  std::function<void()> start(const Operation& operation) override {
    const Seconds delay(seconds_per_byte_ * static_cast<double>(bytes_of(operation)));
    free_at_ = std::max(free_at_, Clock::now()) + duration_cast<Clock::duration>(delay);
    return [finish = real_->start(operation), arrival = free_at_] {
      std::this_thread::sleep_until(arrival);
      finish();
    };
  }

 private:
  // That one of two ranks sends or, if that is more, receives.
  static size_t bytes_of(const Operation& operation) {
    if (operation.kind == Operation::Kind::exchange) return operation.transfers[0].tensor.nbytes();
    return operation.input.defined() ? std::min(operation.input.nbytes(), operation.output.nbytes())
                                     : operation.output.nbytes();
  }

  std::unique_ptr<Transport> real_;
  double seconds_per_byte_;
  Clock::time_point free_at_;
};

struct Case {
  const char* name;
  Topology topology;
  double megabytes_per_second;
  int64_t micro_batch;
  int64_t micro_batches;
  ParallelConfig parallel;
  OptimizerConfig optimizer;
};

std::vector<Batch> batches_of(const Case& layout, int replica) {
  const at::Tensor places = at::arange(kSequenceLength).repeat({layout.micro_batch, 1});
  const Batch batch{.tokens = places.add(replica).remainder(251),
                    .labels = places.mul(7).remainder(251),
                    .positions = places,
                    .places = places,
                    .sample_ids = at::arange(layout.micro_batch),
                    .step = at::scalar_tensor(1, at::kLong),
                    .token_count = at::scalar_tensor(places.numel())};
  return std::vector(layout.micro_batches, batch);
}

struct Timed {
  double seconds = 0;  // of the median step
  at::Tensor weights;
};

Timed time_rank(const Case& layout, const Mesh& mesh, bool overlap) {
  EngineOptions options{layout.parallel, layout.optimizer, at::kFloat, Kernels::fused_on(at::kCPU)};
  options.parallel.overlap = overlap;
  options.parallel.bucket_mib = 1;
  const Architecture model({.layers = 12, .hidden = 256, .heads = 4}, kSequenceLength);
  Engine engine(define_transformer(model, mesh), mesh, options);
  const std::vector<Batch> batches = batches_of(layout, mesh.data().rank());
  std::vector<double> seconds;
  for (int step = 0; step <= kTimedSteps; ++step) {
    const Clock::time_point start = Clock::now();
    engine.optimizer().step(1e-3, engine.compute_gradients(batches));
    if (step > 0) seconds.push_back(Seconds(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  engine.optimizer().model().await_weights();
  return {seconds[seconds.size() / 2], engine.optimizer().model().weights()};
}

Timed time_job(const Case& layout, bool delayed, bool overlap) {
  const auto store = c10::make_intrusive<c10d::HashStore>();
  const double seconds_per_byte = delayed ? 1e-6 / layout.megabytes_per_second : 0;
  const auto run_rank = [&](int rank) {
    at::set_num_threads(1);
    const Connect gloo = gloo_connector(store, kLoopback);
    const Mesh mesh(layout.topology, rank, at::kCPU, [&](const Group& group) {
      return std::make_unique<SlowLink>(gloo(group), seconds_per_byte);
    });
    return time_rank(layout, mesh, overlap);
  };
  const std::future<Timed> second = std::async(std::launch::async, run_rank, 1);
  return run_rank(0);
}

bool report(const Case& layout) {
  const Timed fast = time_job(layout, /*delayed=*/false, /*overlap=*/true);
  const Timed exposed = time_job(layout, true, false);
  const Timed hidden = time_job(layout, true, true);
  const bool same = hidden.weights.equal(exposed.weights) && hidden.weights.equal(fast.weights);
  const double share = (exposed.seconds - hidden.seconds) / (exposed.seconds - fast.seconds);
  std::cout << std::left << std::setw(32) << layout.name << "no delay "
            << milliseconds_text(fast.seconds) << ", no overlap "
            << milliseconds_text(exposed.seconds) << ", overlap "
            << milliseconds_text(hidden.seconds) << ": " << fixed(100 * share, 0) << "% hidden, "
            << (same ? "same bits\n" : "OTHER BITS\n") << std::flush;
  return same;
}

}  // namespace
}  // namespace braid

// NOLINTNEXTLINE(bugprone-exception-escape): it ends the benchmark with its message
int main() {
  using enum braid::PipelineSchedule;
  const std::vector<braid::Case> cases{
      {"data, all-reduce", {.data = 2}, 150, 4, 1, {}, {.distributed = false}},
      {"data, distributed optimizer", {.data = 2}, 150, 4, 1},
      {"data, sharded weights", {.data = 2}, 150, 4, 1, {}, {.shard_weights = true}},
      {"tensor", {.tensor = 2}, 300, 4, 1},
      {"tensor, split sequence", {.tensor = 2}, 300, 4, 1, {.sequence = true}},
      {"pipeline, 1f1b", {.pipeline = 2}, 25, 1, 8},
      {"pipeline, interleaved", {.pipeline = 2}, 25, 1, 8, {.schedule = interleaved, .chunks = 2}},
      {"pipeline, zero-bubble", {.pipeline = 2}, 25, 1, 8, {.schedule = zero_bubble}}};
  return std::ranges::count_if(cases, braid::report) == std::ssize(cases) ? 0 : 1;
}
