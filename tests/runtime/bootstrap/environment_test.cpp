#include "runtime/bootstrap/environment.h"

#include "tests/support/errors.h"
#include "tests/support/variables.h"

namespace braid::test {
namespace {

using Given = std::map<std::string, std::string>;

// The first setting of a variable wins.
RankEnvironment environment_of(Given first, Given second = {}) {
  first.merge(second);
  const ScopedVariables variables(first);
  return RankEnvironment::read();
}

Given slurm_step() {
  return {{"SLURM_STEP_NUM_TASKS", "7"},
          {"SLURM_PROCID", "5"},
          {"SLURM_LOCALID", "1"},
          {"SLURM_NODEID", "2"},
          {"SLURM_STEP_TASKS_PER_NODE", "2(x3),1"},
          {"SLURM_STEP_NODELIST", "rack[1-2]-n[07-08,12],login"},
          {"SLURM_JOB_ID", "881"},
          {"SLURM_STEP_ID", "0"}};
}

Given mpi_job() {
  return {{"OMPI_COMM_WORLD_SIZE", "4"},
          {"OMPI_COMM_WORLD_RANK", "3"},
          {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
}

TEST(RankEnvironment, ReadsSlurmsCompressedLists) {
  const RankEnvironment found = environment_of(slurm_step());
  EXPECT_EQ(std::tuple(found.rank, found.world, found.local_rank, found.local_world),
            std::tuple(5, 7, 1, 2));
  EXPECT_EQ(found.store_host, "rack1-n07");
  EXPECT_FALSE(found.launcher_serves_store);
  EXPECT_EQ(
      environment_of({{"SLURM_NODEID", "3"}, {"SLURM_LOCALID", "0"}}, slurm_step()).local_world, 1);
}

TEST(RankEnvironment, NeighbouringSlurmJobsAndStepsGetPortsOfTheirOwn) {
  const int port = environment_of(slurm_step()).store_port;
  EXPECT_NE(environment_of({{"SLURM_JOB_ID", "882"}}, slurm_step()).store_port, port);
  EXPECT_NE(environment_of({{"SLURM_STEP_ID", "1"}}, slurm_step()).store_port, port);
  EXPECT_EQ(environment_of({{"SLURM_PROCID", "4"}}, slurm_step()).store_port, port);
  EXPECT_EQ(environment_of({{"MASTER_PORT", "4242"}}, slurm_step()).store_port, 4242);
}

TEST(RankEnvironment, ABatchScriptOrAnInteractiveShellIsOneRank) {
  EXPECT_EQ(environment_of({{"SLURM_NTASKS", "8"}, {"SLURM_PROCID", "0"}}).world, 1);
  EXPECT_EQ(environment_of({{"SLURM_PTY_PORT", "4000"}}, slurm_step()).world, 1);
}

TEST(RankEnvironment, TheInnermostLauncherWins) {
  Given inner = mpi_job();
  EXPECT_THAT([&] { environment_of(inner, slurm_step()); }, fails_saying("-x MASTER_ADDR"));
  inner["MASTER_ADDR"] = "first";
  EXPECT_EQ(environment_of(inner, slurm_step()).rank, 3);
  EXPECT_EQ(environment_of({{"WORLD_SIZE", "1"}, {"RANK", "0"}}, inner).world, 1);
}

}  // namespace
}  // namespace braid::test
