#include "runtime/launcher/options.h"

#include "tests/support/errors.h"
#include "tests/support/process.h"
#include "tests/support/variables.h"

namespace braid::test {
namespace {

LaunchOptions options_of(const Words& words) { return LaunchOptions::from(Flags(words)); }

TEST(LaunchOptions, AFlagHasTwoSpellingsAndAVariableWhichItOverrides) {
  EXPECT_EQ(options_of({"--nproc_per_node=3", "true"}).ranks, 3);
  const ScopedVariables variables({{"PET_NPROC_PER_NODE", "5"},
                                   {"PET_NNODES", "2"},
                                   {"PET_NODE_RANK", "1"},
                                   {"PET_MASTER_ADDR", "first"},
                                   {"PET_VIRTUAL_LOCAL_RANK", "1"}});
  const LaunchOptions options = options_of({"true"});
  EXPECT_EQ(std::tuple(options.ranks, options.virtual_local_rank), std::tuple(5, true));
  const RendezvousOptions& where = options.rendezvous;
  EXPECT_EQ(std::tuple(where.node_rank, where.host, where.port), std::tuple(1, "first", 29500));
  EXPECT_EQ(options_of({"--nproc-per-node", "4", "true"}).ranks, 4);
  EXPECT_THAT([] { options_of({"--nnodes=1", "true"}); }, fails_saying("PET_NODE_RANK is '1'"));
}

TEST(LaunchOptions, ReadsEndpoints) {
  const auto endpoint = [](const std::string& text) {
    const RendezvousOptions where =
        options_of({"--nnodes=1:4", "--rdzv-backend=c10d", "--rdzv-endpoint", text, "true"})
            .rendezvous;
    return concat(where.host, ' ', where.port);
  };
  EXPECT_EQ(endpoint("node1"), "node1 29400");
  EXPECT_EQ(endpoint("10.0.0.1:77"), "10.0.0.1 77");
  EXPECT_EQ(endpoint("[fd00::1]:77"), "fd00::1 77");
  EXPECT_EQ(endpoint("[fd00::1]"), "fd00::1 29400");
}

TEST(LaunchOptions, IsHostHasTorchrunsSpellings) {
  const auto is_host = [](const std::string& value) {
    return options_of({"--rdzv-conf=is_host=" + value, "true"}).rendezvous.is_host;
  };
  for (const char* value : {"1", "True", "t", "yes", "Y"}) EXPECT_EQ(is_host(value), true) << value;
  for (const char* value : {"0", "false", "F", "No", "n"})
    EXPECT_EQ(is_host(value), false) << value;
}

TEST(LaunchOptions, PythonRunsWhatIsPythons) {
  const ScopedVariables variables(std::map<std::string, std::string>{{"PYTHON_EXEC", "py"}});
  EXPECT_EQ(options_of({"train.py", "-m"}).command, (Words{"py", "-u", "train.py", "-m"}));
  EXPECT_EQ(options_of({"-m", "pkg.train"}).command, (Words{"py", "-u", "-m", "pkg.train"}));
  EXPECT_EQ(options_of({"--run-path", "train"}).command, (Words{"py", "-u", "train"}));
  EXPECT_EQ(options_of({"--no-python", "./train.py"}).command, Words{"./train.py"});
}

TEST(LaunchOptions, WhatCannotWorkIsRefusedByName) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"-m", "braid"}, "--module means something only for Python"},
      {{"--start-method=fork", "braid"}, "--start-method means something only for Python"},
      {{"--nproc-per-nod3=2", "true"}, "Did you mean --nproc-per-node?"},
      {{"--nnodes=2:1", "true"}, "the end of --nnodes"},
      {{"--nnodes=1:2", "true"}, "needs --rdzv-backend c10d"},
      {{"--nnodes=2", "--node-rank=2", "true"}, "--node-rank is '2'"},
      {{"--nnodes=2", "--standalone", "true"}, "--standalone is one node"},
      {{"--nnodes=2", "--master-port=0", "true"}, "port 0"},
      {{"--rdzv-backend=etcd", "true"}, "has only: static, c10d"},
      {{"--rdzv-conf=colour=red", "true"}, "--rdzv-conf has 'colour=red'"},
      {{"--tee=0:4", "true"}, "a choice in --tee"},
      {{"--signals-to-handle=SIGKILL", "true"}, "'SIGKILL'"},
      {{"--shutdown-timeout=soon", "true"}, "--shutdown-timeout is 'soon'"},
  };
  for (const auto& entry : cases)
    EXPECT_THAT([&] { options_of(entry.first); }, fails_saying(entry.second));
}

}  // namespace
}  // namespace braid::test
