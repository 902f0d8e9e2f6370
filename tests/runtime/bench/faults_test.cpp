#include "runtime/bench/faults.h"

#include <set>

#include "tests/support/errors.h"

namespace braid::test {
namespace {

// Three hosts of four, whose rates differ by a few percent.
struct Cluster {
  Cluster() {
    for (int rank = 0; rank < 12; ++rank) {
      hosts.push_back(concat("node", rank / 4));
      diagnostics.push_back({hosts.back(), "H100", "v1", 700.0 + rank * 3, 3000.0 - rank * 9});
    }
    for (int rank = 0; rank < 12; ++rank) {
      for (const int peer : link_peers(hosts, rank)) {
        if (rank < peer)
          links.push_back({rank, peer, (peer - rank == 1 ? 350.0 : 45.0) + rank % 3});
      }
    }
  }

  std::vector<MachineFault> faults() const { return find_faults(diagnostics, links, 0.85); }

  std::vector<std::string> hosts;
  std::vector<RankDiagnostics> diagnostics;
  std::vector<LinkRate> links;
};

TEST(Faults, LinksArePairedBothWaysAndTakeInEveryRank) {
  for (const std::string layout : {"a", "aa", "aaa", "abc", "aabb", "aaabbbccc", "aaabb", "abab"}) {
    std::vector<std::string> hosts(layout.size());
    for (size_t i = 0; i < layout.size(); ++i) hosts[i] = layout.substr(i, 1);
    for (int rank = 0; rank < std::ssize(hosts); ++rank) {
      const std::vector<int> peers = link_peers(hosts, rank);
      for (size_t round = 0; round < peers.size(); ++round)
        EXPECT_EQ(link_peers(hosts, peers[round])[round], rank) << layout;
      EXPECT_EQ(std::set(peers.begin(), peers.end()).size() > 1, hosts.size() > 1) << layout;
    }
  }
}

TEST(Faults, SlowerWiresBetweenHostsAndAnotherKindOfCardAreNone) {
  Cluster cluster;
  cluster.diagnostics[3] = {"node0", "A100", "v1", 250, 1700};
  EXPECT_EQ(cluster.links.size(), 3 * 3 + 2 * 4);
  EXPECT_TRUE(cluster.faults().empty());
}

TEST(Faults, EachNamesItsRanks) {
  const auto expect_only = [](void (*spoil)(Cluster&), const std::vector<int>& ranks,
                              const char* text) {
    Cluster cluster;
    spoil(cluster);
    const std::vector<MachineFault> faults = cluster.faults();
    ASSERT_EQ(faults.size(), 1) << text;
    EXPECT_EQ(faults[0].ranks, ranks);
    EXPECT_THAT(faults[0].text, says(text));
  };
  expect_only(
      [](Cluster& c) { c.diagnostics[6] = {"node1", "H100", "v1", 500, 3000, {}, {"heat"}}; }, {6},
      "rank 6 on node1 multiplies at 70% of the others' speed; throttled: heat");
  expect_only([](Cluster& c) { c.diagnostics[0].bytes_per_second = 2000; }, {0}, "copies at 68%");
  expect_only([](Cluster& c) { c.diagnostics[0].versions = "v2"; }, {0}, "v2 in place of v1");
  expect_only([](Cluster& c) { c.diagnostics[9].wrong_kernels = {"gelu in bf16"}; }, {9},
              "gelu in bf16");
  expect_only([](Cluster& c) { c.links[0].bytes_per_second = 50; }, {0, 1},
              "14% of the speed of the others within");
  expect_only([](Cluster& c) { c.links[1].bytes_per_second = 12; }, {0, 4}, "to rank 4 on node1");
}

}  // namespace
}  // namespace braid::test
