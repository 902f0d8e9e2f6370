#include "tests/support/ranks.h"

#include <sched.h>

#include <array>
#include <thread>

#include "runtime/job/device.h"
#include "runtime/job/job.h"
#include "tests/support/process.h"
#include "tests/support/thread_fabric.h"
#include "utils/gpu.h"

namespace braid::test {
namespace {

constexpr const char* kIsRankVariable = "BRAID_TEST_IS_RANK";

void run_as_this_rank(TransportKind transport, Topology topology, const RankBody& body) {
  const RankEnvironment environment = RankEnvironment::read();
  const DeviceChoice device =
      transport == TransportKind::nccl ? DeviceChoice::cuda : DeviceChoice::cpu;
  const Config config;
  Job job(environment, topology, config);
  job.connect(init_device({.device = device}, environment));
  body(job.mesh());
  job.finish(kExitFailed);  // a teardown that hangs fails the test
}

void start_this_test_as_ranks(int ranks) {
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  const Finished job = run_program(
      Words{"env", concat(kIsRankVariable, "=1")} +
      launched(ranks, {program("braid_tests"),
                       concat("--gtest_filter=", test.test_suite_name(), '.', test.name())}));
  EXPECT_EQ(job.status, 0) << job.output << job.errors;
  EXPECT_EQ(occurrences(job.output, "] 1 test."), ranks) << "not every rank passed";
}

}  // namespace

void run_threads(Topology topology, const RankBody& body) {
  ThreadFabric fabric(topology.world());
  const auto run_rank = [&](int rank) {
    // So that a rank which is woken does not preempt the one that holds the fabric's lock.
    const sched_param priority{};
    sched_setscheduler(0, SCHED_BATCH, &priority);
    try {
      body(Mesh(topology, rank, at::kCPU, fabric.connector()));
      fabric.leave(rank, "");
    } catch (const std::exception& error) {
      fabric.leave(rank, error.what());
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(topology.world());
  for (int rank = 0; rank < topology.world(); ++rank) threads.emplace_back(run_rank, rank);
  threads.clear();
  if (!fabric.failure().empty()) throw std::runtime_error(fabric.failure());
}

void run_ranks(TransportKind transport, Topology topology, const RankBody& body) {
  if (transport == TransportKind::threads) return run_threads(topology, body);
  if (transport == TransportKind::nccl && gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  if (environment_variable(kIsRankVariable)) return run_as_this_rank(transport, topology, body);
  start_this_test_as_ranks(topology.world());
}

std::string transport_name(const testing::TestParamInfo<TransportKind>& info) {
  return std::array{"threads", "gloo", "nccl"}.at(static_cast<size_t>(info.param));
}

}  // namespace braid::test
