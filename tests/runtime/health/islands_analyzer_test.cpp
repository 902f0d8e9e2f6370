#include "tests/support/errors.h"
#include "tests/support/simulated_job.h"

namespace braid::test {
namespace {

constexpr Topology kThreeIslands{.tensor = 2, .pipeline = 3, .data = 2, .islands = 3};

Verdict some_reports_later(SimulatedJob& job) {
  for (int i = 0; i < 4; ++i) job.report();
  return job.report();
}

TEST(IslandStragglers, NamesAStragglerWithItsIsland) {
  SimulatedJob job({.topology = kThreeIslands, .uneven_stages = true});
  EXPECT_THAT(some_reports_later(job).stragglers(), testing::IsEmpty());
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    timing.compute *= rank == 17 ? 1.2 : 1;
  };
  const Verdict verdict = some_reports_later(job);
  ASSERT_THAT(verdict.stragglers(), testing::ElementsAre(17));
  EXPECT_THAT(straggler_text(job.roster(), verdict, 17), says("(node2, GPU 1) in island 1 is"));
  const Json place = rank_json(job.roster(), verdict, 17);
  EXPECT_EQ(Json({place.at("island"), place.at("stage"), place.at("data_rank")}), Json({1, 1, 0}));
}

TEST(IslandStragglers, NamesAStragglerOnCpusAsSoonThoughTheFirstIslandsStepsStayShort) {
  StragglerAnalyzer analyzer({{.data = 2, .islands = 2}, std::vector<RankIdentity>(4)});
  const auto steps_of = [](double wall, double compute) {
    return RankReport::of({},
                          std::vector(10, Timing{.steps = 1, .wall = wall, .compute = compute}));
  };
  const std::vector reports{steps_of(0.005, 0.004), steps_of(0.005, 0.004), steps_of(0.065, 0.004),
                            steps_of(0.065, 0.064)};
  for (int i = 0; i < 2; ++i) analyzer.analyze(reports);
  EXPECT_THAT(analyzer.analyze(reports).stragglers(), testing::ElementsAre(3));
}

TEST(IslandStragglers, NamesOneSlowBridgeButNotTheSlownessThatAllBridgesShare) {
  SimulatedJob job({.topology = kThreeIslands});
  int slow = -1;
  job.disturb = [&](int rank, int64_t /*step*/, Timing& timing) {
    timing.bridge_waits = rank % kThreeIslands.island_ranks() == slow ? 3 : 1;
  };
  EXPECT_THAT(some_reports_later(job).stragglers(), testing::IsEmpty());
  slow = 5;
  const Verdict verdict = some_reports_later(job);
  ASSERT_THAT(verdict.stragglers(), testing::ElementsAre(5, 17, 29));
  EXPECT_THAT(straggler_text(job.roster(), verdict, 5), says("its bridge transfers"));
}

TEST(IslandStragglers, ReportsOuterSyncsThatStaySlowButNotTheWaitForALateIsland) {
  SimulatedJob job({.topology = kThreeIslands});
  const auto after_outer_sync = [&](double seconds, double lateness = 0) {
    job.outer_sync = [=](int rank) {
      return OuterSyncTime{seconds + (rank < 24 ? lateness : 0), 10 + seconds + lateness};
    };
    job.report();
    job.outer_sync = nullptr;
    const std::optional<JobSlowdown> found = job.report().job;
    return found ? slowdown_text(*found) : "";
  };
  for (const double seconds : {9.0, 1.0, 1.2, 6.0, 1.0, 1.4, 1.4})
    EXPECT_EQ(after_outer_sync(seconds), "");
  for (int i = 0; i < 3; ++i) EXPECT_EQ(after_outer_sync(1.2, /*lateness=*/5), "");
  EXPECT_EQ(after_outer_sync(6.8), "");
  EXPECT_THAT(after_outer_sync(6.8), says("50% slower, from network: an outer sync takes"));
  EXPECT_EQ(after_outer_sync(1.1), "");
}

TEST(IslandStragglers, DoesNotBlameTheNetworkForSlowOuterSyncsOnBusyCores) {
  // On one host only the outer syncs are slow, and on two the steps are too.
  for (const int hosts : {1, 2}) {
    SimulatedJob job(
        {.topology = {.data = 2, .islands = 2}, .on_gpus = false, .ranks_to_a_host = 4 / hosts});
    job.outer_sync = [](int /*rank*/) { return OuterSyncTime{0.1, 1.2}; };
    some_reports_later(job);
    job.outer_sync = [](int /*rank*/) { return OuterSyncTime{0.5, 2.6}; };
    job.disturb = [=](int /*rank*/, int64_t /*step*/, Timing& timing) {
      if (hosts > 1) timing.threads_queued = timing.compute_queued = timing.compute;
    };
    EXPECT_THAT(slowdown_text(some_reports_later(job).job.value_or(JobSlowdown{})),
                says("from throttling", hosts == 1 ? "an outer sync" : "a step"));
  }
}

}  // namespace
}  // namespace braid::test
