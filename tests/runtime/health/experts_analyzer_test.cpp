#include "tests/support/errors.h"
#include "tests/support/simulated_job.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr Topology kFourExpertRanks{.data = 4, .expert = 4};

Verdict settled(SimulatedJob& job) {
  for (int i = 0; i < 3; ++i) job.report();
  return job.report();
}

void expect_no_alarm(SimulatedJob& job, int reports) {
  for (int i = 0; i < reports; ++i) {
    const Verdict verdict = job.report();
    ASSERT_THAT(verdict.stragglers(), IsEmpty()) << "report " << i;
    ASSERT_FALSE(verdict.job) << "report " << i;
  }
}

Json cause_in_row(const SimulatedJob& job, const Verdict& verdict, int rank) {
  return rank_json(job.roster(), verdict, rank).at("cause");
}

// In each group, the others share what is left.
auto favouring(Topology topology, int expert_rank, double load) {
  return [=](int rank, int /*layer*/) {
    if (topology.coordinates(rank).expert == expert_rank) return load;
    return (topology.expert - load) / (topology.expert - 1);
  };
}

auto slow_gpu(int culprit, double factor) {
  return [=](int rank, int64_t /*step*/, Timing& timing) {
    if (rank != culprit) return;
    timing.compute *= factor;
    timing.experts *= factor;
  };
}

TEST(ExpertStragglers, NamesNobodyUnderAnEvenLoad) {
  for (const Topology topology :
       {Topology{.data = 2, .expert = 2},
        Topology{.tensor = 2, .pipeline = 2, .data = 4, .context = 2, .expert = 4}}) {
    SimulatedJob job({.topology = topology, .uneven_stages = true});
    expect_no_alarm(job, 300);
  }
}

TEST(ExpertStragglers, ReportsPopularExpertsAsThatUntilTheLoadIsEven) {
  SimulatedJob job({kFourExpertRanks});
  expect_no_alarm(job, 5);
  job.expert_load = favouring(kFourExpertRanks, 2, 1.6);
  const Verdict verdict = settled(job);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(2));
  EXPECT_FALSE(verdict.job) << "that rank's delay explains it";
  EXPECT_THAT(straggler_text(job.roster(), verdict, 2),
              says("from experts: its experts are popular, with 1.60 times", "hardware is fine",
                   "raise model.balance_loss"));
  const Json row = rank_json(job.roster(), verdict, 2);
  EXPECT_EQ(row.at("expert_rank"), 2);
  EXPECT_NEAR(row.at("expert_load").get<double>(), 1.6, 1e-9);
  job.expert_load = favouring(kFourExpertRanks, 2, 1);
  job.report();
  expect_no_alarm(job, 5);
}

TEST(ExpertStragglers, NeverBlamesTheHardwareForALoad) {
  constexpr Topology kTopology{.pipeline = 2, .data = 4, .expert = 2};
  SimulatedJob job({.topology = kTopology, .uneven_stages = true});
  for (const double load : {2.0, 1.0, 1.04, 1.1, 1.5, 1.03, 2.0}) {
    job.expert_load = favouring(kTopology, 1, load);
    for (int i = 0; i < 40; ++i) {
      const Verdict verdict = job.report();
      for (const int rank : verdict.stragglers()) {
        ASSERT_EQ(cause_in_row(job, verdict, rank), "experts") << load;
        ASSERT_EQ(kTopology.coordinates(rank).expert, 1) << load;
      }
    }
  }
  EXPECT_THAT(job.report().stragglers(), ElementsAre(1, 3, 5, 7));
}

TEST(ExpertStragglers, DoesNotCompareTheOnlyBusyRanksPaceWithThatOfIdleOnes) {
  SimulatedJob job({kFourExpertRanks});
  job.expert_load = favouring(kFourExpertRanks, 2, 4);
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank == 2) return;
    timing.compute -= 0.999 * timing.experts;  // as with large experts, whose fixed cost is nothing
    timing.experts *= 0.001;
  };
  const Verdict verdict = settled(job);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(2));
  EXPECT_EQ(cause_in_row(job, verdict, 2), "experts");
}

TEST(ExpertStragglers, BlamesASlowGpuWhateverItsLoad) {
  for (const double load : {0.4, 1.0, 1.6}) {
    SimulatedJob job({kFourExpertRanks});
    job.expert_load = favouring(kFourExpertRanks, 1, load);
    job.disturb = slow_gpu(1, 1.12);
    EXPECT_EQ(cause_in_row(job, settled(job), 1), "compute") << load;
  }
}

TEST(ExpertStragglers, BlamesAGpuThatIsSlowOnlyAtItsExperts) {
  SimulatedJob job({kFourExpertRanks});
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank != 3) return;
    timing.compute += 0.03;
    timing.experts += 0.03;
  };
  const Verdict verdict = settled(job);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(3));
  EXPECT_THAT(straggler_text(job.roster(), verdict, 3), says("from compute: its experts take"));
}

TEST(ExpertStragglers, DoesNotBlameTheNetworkIfEachLayerFavoursAnotherRank) {
  SimulatedJob job({.topology = {.pipeline = 2, .data = 4, .expert = 4}, .uneven_stages = true});
  expect_no_alarm(job, 5);
  job.expert_load = [](int rank, int layer) {
    if (rank < 4) return 1.0;
    return rank % 4 == layer ? 2.5 : 0.5;
  };
  EXPECT_THAT(settled(job).stragglers(), IsEmpty());

  SimulatedJob one_stage({kFourExpertRanks});
  expect_no_alarm(one_stage, 5);
  one_stage.expert_load = [](int rank, int layer) { return rank == layer ? 2.5 : 0.5; };
  const std::optional<JobSlowdown> found = settled(one_stage).job;
  EXPECT_THAT(found ? slowdown_text(*found) : "", says("from experts", "model.balance_loss"));
}

TEST(ExpertStragglers, NamesTheMembersOfASlowExpertGroup) {
  SimulatedJob job({{.data = 8, .expert = 2}});
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank == 5) timing.expert_waits *= 8;
  };
  const Verdict verdict = settled(job);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(4, 5));
  EXPECT_THAT(straggler_text(job.roster(), verdict, 5), says("its expert transfers"));
}

TEST(ContextStragglers, NamesASlowRankAndNotItsRing) {
  SimulatedJob job({{.tensor = 2, .context = 4}});
  expect_no_alarm(job, 100);
  job.disturb = slow_gpu(5, 1.1);
  const Verdict verdict = settled(job);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(5));
  const Json row = rank_json(job.roster(), verdict, 5);
  EXPECT_EQ(row.at("cause"), "compute");
  EXPECT_EQ(row.at("context_rank"), 2);
  EXPECT_FALSE(row.contains("expert_load"));
}

TEST(ContextStragglers, NamesASlowRingAndADataGroupOfOneReplica) {
  for (const Axis axis : {Axis::context, Axis::data}) {
    SimulatedJob job({{.tensor = 4, .context = 2}});
    job.disturb = [=](int rank, int64_t /*step*/, Timing& timing) {
      if (rank == 1) timing.*waits_along(axis) *= 5;
    };
    const Verdict verdict = settled(job);
    ASSERT_THAT(verdict.stragglers(), ElementsAre(1, 5));
    EXPECT_THAT(straggler_text(job.roster(), verdict, 1), says(name_of(axis), "from network"));
  }
}

}  // namespace
}  // namespace braid::test
