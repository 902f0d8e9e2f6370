#include <csignal>
#include <deque>

#include "tests/support/train.h"
#include "utils/gpu.h"

namespace braid::test {
namespace {

TEST_F(Train, OnGpusAHangIsNamedThoughLaunchesReturnAtOnce) {
  if (gpu_count() == 0) GTEST_SKIP() << "needs a GPU";
  const Finished job = run_program(launched(
      4, command("run",
                 {"train.device=auto", "train.steps=12", "parallel.tensor=2", "health.timeout_s=20",
                  R"(health.drill={"fault": "hang", "rank": 0, "step": 8})"})));
  ASSERT_EQ(job.status, 0) << job.errors;
  EXPECT_THAT(job.errors,
              says("at step 8, rank 0 (pid", "never entered", "Merely waiting: ranks 1, 2 and 3"));
  EXPECT_EQ(events("run", "hang").size(), 1U);
}

TEST_F(Train, EndlessNonFiniteStepsAreLoggedAndEndInAnError) {
  const Finished job = run_program(launched(
      4, Words{"--max-restarts=0"} +
             command("run", {"optimizer.lr=1e30", "train.steps=1000", "parallel.pipeline=2"})));
  EXPECT_EQ(job.status, 1);
  EXPECT_THAT(job.errors, says("not been finite since step", ": first in the "));
  EXPECT_EQ(events("run", "skipped").size(), 20U);
  EXPECT_EQ(occurrences(job.output, "changed nothing"), 20);
  EXPECT_EQ(events("run", "end").at(0).at("reason"), "non-finite");
}

TEST_F(Train, AKilledRankIsNamedAndNotItsVictims) {
  const Words print_pid{"--max-restarts=0", "sh", "-c",
                        R"([ $RANK = 2 ] && echo pid $$; exec "$@")", "sh"};
  Process job(
      launched(4, print_pid + command("run", {"train.steps=1000000", "parallel.tensor=2"})));
  ASSERT_TRUE(eventually([&] { return occurrences(job.output_so_far(), " loss ") > 0; }));
  const std::string output = job.output_so_far();
  kill(std::stoi(output.substr(output.find("pid ") + 4)), SIGKILL);
  const Finished finished = job.wait();
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, says("rank 2 (pid", "killed by signal 9"));
  EXPECT_EQ(occurrences(finished.errors, "rank "), 1) << finished.errors;
}

TEST_F(Train, SixteenJobsStartAtOnce) {
  std::deque<Process> jobs;
  for (int i = 0; i < 16; ++i)
    jobs.emplace_back(launched(2, command(concat(i), {"train.steps=1"})));
  for (Process& job : jobs) EXPECT_EQ(job.wait().status, 0);
}

TEST_F(Train, FiftyShortJobsAllEndCleanly) {
  // By turns, either rank has the lower priority, and so is the later to leave.
  for (int i = 0; i < 50; ++i) {
    const Words lag{"sh", "-c", concat("exec nice -n $((19 * (RANK == ", i % 2, R"())) "$@")"),
                    "sh"};
    succeed(launched(2, lag + command(concat(i), {"train.steps=1", "parallel.pipeline=2"})));
  }
}

}  // namespace
}  // namespace braid::test
