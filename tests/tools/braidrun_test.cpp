#include <csignal>
#include <fstream>
#include <iterator>

#include "runtime/launch/store_server.h"
#include "tests/support/errors.h"
#include "tests/support/process.h"

namespace braid::test {
namespace {

Words shell_ranks(int ranks, const std::string& script) {
  return launched(ranks, {"sh", "-c", script});
}

// As ps shows it. A process that is gone counts as a zombie.
char state_of(pid_t pid) {
  std::string stat;
  std::getline(std::ifstream(concat("/proc/", pid, "/stat")), stat);
  return stat.empty() ? 'Z' : stat.at(stat.rfind(')') + 2);
}

// The process ids that the ranks print, one to a line.
std::vector<pid_t> printed_pids(const Process& job, int count) {
  EXPECT_TRUE(eventually([&] { return occurrences(job.output_so_far(), "\n") == count; }));
  std::istringstream lines(job.output_so_far());
  return {std::istream_iterator<pid_t>(lines), {}};
}

void expect_all_reach(char state, const std::vector<pid_t>& pids) {
  const auto is_there = [&](pid_t pid) { return state_of(pid) == state; };
  EXPECT_TRUE(eventually([&] { return std::ranges::all_of(pids, is_there); })) << state;
}

TEST(Braidrun, GivesRanksTorchrunsVariablesAndTheirArgumentsUntouched) {
  const Finished job = run_program(
      {"env", "-u", "OMP_NUM_THREADS", "RANK=9", program("braidrun"), "--standalone",
       "--nproc_per_node=2", "sh", "-c",
       R"(echo "$RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR $TORCHELASTIC_USE_AGENT_STORE $OMP_NUM_THREADS $0|$1")",
       "--help", "a b$HOME-${local_rank}"});
  EXPECT_EQ(job.status, 0);
  EXPECT_THAT(job.output, says("0 0 2 2 0 127.0.0.1 True 1 --help|a b$HOME-0\n",
                               "1 1 2 2 0 127.0.0.1 True 1 --help|a b$HOME-1\n"));
  EXPECT_EQ(job.errors, "");
}

TEST(Braidrun, NamesTheRankThatFailedAndEndsTheRest) {
  const Finished job = run_program(shell_ranks(3, "[ $RANK = 1 ] && exit 7; exec sleep 900"));
  EXPECT_EQ(job.status, 1);
  EXPECT_THAT(job.errors, says("rank 1 (pid", "exited with status 7"));
  EXPECT_EQ(occurrences(job.errors, "\n"), 1);
}

TEST(Braidrun, NoDescendantOutlivesAKilledRankEvenIfItIgnoresSigterm) {
  Process job(shell_ranks(2, "trap '' TERM; sleep 900 & echo $$ $!; wait"));
  const std::vector<pid_t> pids = printed_pids(job, 2);
  kill(pids.at(0), SIGKILL);
  const Finished finished = job.wait();
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.errors, says(concat("(pid ", pids[0], ") was killed by signal 9")));
  expect_all_reach('Z', pids);
}

TEST(Braidrun, RanksEndWithTheLauncher) {
  for (const int signal : {SIGTERM, SIGKILL}) {
    const TemporaryFolder leftovers;
    Process job(Words{"env", "TMPDIR=" + leftovers.path().string()} +
                shell_ranks(2, "echo $$; exec sleep 900"));
    const std::vector<pid_t> pids = printed_pids(job, 2);
    kill(job.pid(), signal);
    EXPECT_EQ(job.wait().status, 128 + signal);
    expect_all_reach('Z', pids);
  }
}

TEST(Braidrun, RanksAreSuspendedAndResumedWithTheLauncher) {
  Process job(shell_ranks(2, "echo $$; exec sleep 900"));
  std::vector<pid_t> pids = printed_pids(job, 2);
  pids.push_back(job.pid());
  kill(job.pid(), SIGTSTP);
  expect_all_reach('T', pids);
  kill(job.pid(), SIGCONT);
  expect_all_reach('S', pids);
  kill(job.pid(), SIGTERM);
  EXPECT_EQ(job.wait().status, 128 + SIGTERM);
}

TEST(Braidrun, BadUsageGetsStatusTwoAndOneLine) {
  const StoreServer taken(0);
  const std::vector<std::pair<Words, std::string>> cases{
      {{}, "a program is missing"},
      {{"--nproc-per-node", "0", "true"}, "--nproc-per-node is '0'"},
      {{"--nproc-per-node", "braid", "train"}, "--nproc-per-node is 'braid'"},
      {{"--nproc-per-node"}, "nproc-per-node"},
      {{"--frobnicate", "true"}, "frobnicate"},
      {{"no-such-program"}, "cannot run 'no-such-program'"},
      {{"--master-port", std::to_string(taken.port()), "true"}, "Address already in use"},
  };
  for (const auto& [arguments, message] : cases) {
    const Finished job = run_program(Words{program("braidrun")} + arguments);
    EXPECT_EQ(job.status, 2);
    EXPECT_THAT(job.errors, says(message));
    EXPECT_EQ(occurrences(job.errors, "\n"), 1) << job.errors;
  }
}

TEST(Programs, HaveHelpAndAVersion) {
  for (const char* name : {"braid", "braidrun"}) {
    EXPECT_THAT(run_program({program(name), "--help"}).output, says("Usage", "train"));
    EXPECT_THAT(run_program({program(name), "--version"}).output,
                testing::MatchesRegex(".* [0-9.]+\n"));
  }
  EXPECT_THAT(run_program({program("braid"), "train", "--help"}).output, says("key=value"));
  EXPECT_EQ(run_program({program("braid"), "trian"}).status, 2);
}

}  // namespace
}  // namespace braid::test
