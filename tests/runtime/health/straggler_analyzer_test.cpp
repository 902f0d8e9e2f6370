#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "runtime/health/scheduler_clocks.h"
#include "tests/support/errors.h"
#include "tests/support/simulated_job.h"

namespace braid::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Verdict after(SimulatedJob& job, int reports) {
  for (int i = 1; i < reports; ++i) job.report();
  return job.report();
}

auto slowing(int culprit, double factor, int64_t from_step = 1) {
  return [=](int rank, int64_t step, Timing& timing) {
    if (rank == culprit && step >= from_step) timing.compute *= factor;
  };
}

std::string cause_of(const Verdict& verdict, int rank) {
  const std::optional<Diagnosis>& diagnosis = verdict.ranks.at(rank).diagnosis;
  return diagnosis ? name_of(diagnosis->cause) : "none";
}

std::string cause_of_job(const Verdict& verdict) {
  return verdict.job ? name_of(verdict.job->diagnosis.cause) : "none";
}

void expect_named_alone_in_three_reports(SimulatedJob& job, int culprit) {
  Verdict verdict;
  for (int i = 0; i < 3; ++i) {
    verdict = job.report();
    EXPECT_THAT(verdict.stragglers(), testing::IsSubsetOf({culprit}));
  }
  EXPECT_EQ(cause_of(verdict, culprit), "compute");
}

void expect_quiet(SimulatedJob& job, int reports) {
  for (int i = 0; i < reports; ++i) {
    const Verdict verdict = job.report();
    ASSERT_THAT(verdict.stragglers(), IsEmpty()) << "report " << i;
    ASSERT_EQ(cause_of_job(verdict), "none") << "report " << i;
  }
}

std::vector<SimulatedJob::Options> layouts_from_2_to_1024() {
  std::vector<SimulatedJob::Options> layouts;
  for (const int ranks : {2, 3, 4, 8, 64, 1024}) layouts.push_back({{.data = ranks}});
  for (const Topology topology :
       {Topology{1, 2, 1}, Topology{1, 8, 1}, Topology{2, 2, 2}, Topology{8, 16, 8}}) {
    layouts.push_back({.topology = topology, .uneven_stages = true});
  }
  return layouts;
}

TEST(StragglerAnalyzer, NamesARankTenPercentSlowerWithinThreeReports) {
  for (SimulatedJob::Options options : layouts_from_2_to_1024()) {
    const int world = options.topology.world();
    const bool has_peers = world > options.topology.pipeline;
    for (options.seed = 1; options.seed <= (world > 64 ? 3U : 40U); ++options.seed) {
      SCOPED_TRACE(
          concat(world, " ranks in ", options.topology.pipeline, " stages, seed ", options.seed));
      const int culprit = static_cast<int>(options.seed * 7 % world);
      // Alternate: slow from the start, which needs peers, or after five healthy reports.
      const int healthy = has_peers && options.seed % 2 == 0 ? 0 : 5;
      SimulatedJob job(options);
      job.disturb = slowing(culprit, 1.1, healthy * 10 + 1);
      expect_quiet(job, healthy);
      expect_named_alone_in_three_reports(job, culprit);
    }
  }
}

TEST(StragglerAnalyzer, NamesNobodyInAThousandHealthyReports) {
  for (const SimulatedJob::Options& options : layouts_from_2_to_1024()) {
    SCOPED_TRACE(
        concat(options.topology.world(), " ranks in ", options.topology.pipeline, " stages"));
    SimulatedJob job(options);
    expect_quiet(job, 1000);
  }
}

TEST(StragglerAnalyzer, RaisesItsLimitWithTheNoise) {
  for (const Topology topology :
       {Topology{.data = 2}, Topology{.data = 16}, Topology{.pipeline = 4}}) {
    SimulatedJob job({.topology = topology, .noise = 0.2, .uneven_stages = true});
    expect_quiet(job, 300);
    job.disturb = slowing(1, 2);
    expect_named_alone_in_three_reports(job, 1);
  }
}

TEST(StragglerAnalyzer, WorksAtAnyIntervalOfReports) {
  for (const int steps : {1, 3, 250}) {
    SimulatedJob job({.topology = {.data = 4}, .steps_to_a_report = steps});
    expect_quiet(job, 100);
    job.disturb = slowing(2, 1.1);
    EXPECT_THAT(after(job, std::max(30 / steps, 2)).stragglers(), ElementsAre(2)) << steps;
  }
}

TEST(StragglerAnalyzer, SaysHowMuchAndWhereUntilTheRankRecovers) {
  SimulatedJob job({.topology = {.data = 16}, .noise = 0});
  job.disturb = slowing(11, 1.25);
  const Verdict verdict = after(job, 3);
  EXPECT_NEAR(verdict.ranks[11].slowdown, 1.25, 0.005);
  EXPECT_NEAR(verdict.ranks[10].slowdown, 1, 1e-9);
  EXPECT_EQ(straggler_text(job.roster(), verdict, 11),
            "rank 11 (node1, GPU 3) is 25% slower, from compute: it computes for 125.0 ms a step, "
            "against 100.0 ms for its peers");
  job.disturb = nullptr;
  expect_quiet(job, 5);
}

TEST(StragglerAnalyzer, TakesNoSingleHiccupForAStraggler) {
  SimulatedJob job({{.data = 4}});
  job.disturb = [](int rank, int64_t step, Timing& timing) {
    if (rank == 1 && (step == 50 || step == 120)) timing.compute *= 30;
    if (rank == 2 && step == 77) timing.paused = timing.compute = 5;
  };
  expect_quiet(job, 30);
}

TEST(StragglerAnalyzer, NamesARankThatStallsAgainAndAgain) {
  SimulatedJob job({{.data = 4}});
  job.disturb = [](int rank, int64_t step, Timing& timing) {
    if (rank == 1 && step % 50 == 0) timing.compute *= 30;
    if (rank == 3 && step % 20 == 7) timing.loading += 1;
  };
  const Verdict verdict = after(job, 16);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(1, 3));
  EXPECT_THAT(straggler_text(job.roster(), verdict, 1), says("from compute", "stalls again"));
  EXPECT_EQ(cause_of(verdict, 3), "data");
  job.disturb = nullptr;
  EXPECT_THAT(after(job, 30).stragglers(), IsEmpty());
}

TEST(StragglerAnalyzer, NeedsNoMoreReportsIfStepsAreShort) {
  SimulatedJob job({.topology = {.data = 8}, .seconds = 0.01});
  expect_quiet(job, 50);
  job.disturb = slowing(6, 1.1);
  expect_named_alone_in_three_reports(job, 6);
}

TEST(StragglerAnalyzer, ComparesHostsWhenTheySetThePace) {
  SimulatedJob job({{.data = 4}});
  double slowest_host = 0.303;
  job.disturb = [&](int rank, int64_t /*step*/, Timing& timing) {
    timing.host = rank == 0 ? slowest_host : 0.3;
    if (rank != 0) return;
    timing.compute = timing.host;
    timing.starved_steps = 1;
  };
  expect_quiet(job, 50);
  slowest_host = 0.6;
  expect_named_alone_in_three_reports(job, 0);
}

TEST(StragglerAnalyzer, DoesNotTakeAStragglersDelayForASlowLink) {
  SimulatedJob job({.topology = {.pipeline = 4}, .uneven_stages = true});
  expect_quiet(job, 5);
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank == 0) timing.compute *= 1.15;
    timing.next_stage += rank < 3 ? 0.03 : 0;
    timing.previous_stage += rank == 2 ? 0.03 : 0;
  };
  expect_named_alone_in_three_reports(job, 0);
}

TEST(StragglerAnalyzer, DoesNotBlameAClockThatIsAsItAlwaysWas) {
  SimulatedJob job({{.data = 4}});
  expect_quiet(job, 5);
  job.disturb = slowing(1, 1.12);
  job.disturb_gpu = [](int rank, GpuReadings& gpu) {
    if (rank != 1) gpu.clock_mhz = 1980;
  };
  expect_named_alone_in_three_reports(job, 1);
}

TEST(StragglerAnalyzer, ReportsASlowJobThatASmallStragglerDoesNotExplain) {
  SimulatedJob job({{.data = 8}});
  job.disturb = slowing(4, 1.1);
  EXPECT_EQ(cause_of_job(after(job, 10)), "none");
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    timing.compute *= rank == 4 ? 1.1 : 1;
    timing.loading += 0.1;
  };
  EXPECT_EQ(cause_of_job(after(job, 3)), "data");
}

TEST(StragglerAnalyzer, FindsALoneStageThatSlowsAtItsFifthStep) {
  SimulatedJob job({.topology = {.pipeline = 3}, .uneven_stages = true});
  job.disturb = slowing(0, 1.5, 5);
  expect_named_alone_in_three_reports(job, 0);
  EXPECT_THAT(after(job, 100).stragglers(), ElementsAre(0)) << "it must not become its own past";
}

TEST(StragglerAnalyzer, FindsAStageThatIsSlowAsAWholeAndOneThatCreeps) {
  SimulatedJob job({.topology = {.tensor = 2, .pipeline = 3}, .uneven_stages = true});
  job.disturb = [](int rank, int64_t step, Timing& timing) {
    if (rank / 2 == 1) timing.compute *= 1 + 1e-4 * static_cast<double>(step);
  };
  EXPECT_THAT(after(job, 300).stragglers(), ElementsAre(2, 3));
}

TEST(StragglerAnalyzer, TellsTheCausesApart) {
  SimulatedJob job({{.tensor = 2, .data = 8}});
  job.disturb = [](int rank, int64_t step, Timing& timing) {
    if (rank == 1 || rank == 3 || rank == 5) timing.compute *= 1.3;
    if (rank == 7) timing.loading += 0.03;
    if (rank == 9 && step % 12 == 0) timing.paused = 0.3;  // while it waits
  };
  job.disturb_gpu = [](int rank, GpuReadings& gpu) {
    if (rank == 3) gpu.clock_mhz = 1350;
    if (rank == 5) gpu = {.temperature_c = 91, .throttle_bits = 0x40};
  };
  const Verdict verdict = after(job, 6);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(1, 3, 5, 7, 9));
  const auto text = [&](int rank) { return straggler_text(job.roster(), verdict, rank); };
  EXPECT_THAT(text(1), says("from compute"));
  EXPECT_THAT(text(3), says("from throttling", "power cap", "1350 MHz against 1755"));
  EXPECT_THAT(text(5), says("from throttling", "hardware thermal, 91 C"));
  EXPECT_THAT(text(7), says("from data", "loading takes 31."));
  EXPECT_THAT(text(9), says("from throttling", "stopped for"));
}

TEST(StragglerAnalyzer, BlamesTheRankOnWhichSlowLinksCross) {
  SimulatedJob job({.topology = {.tensor = 2, .pipeline = 2, .data = 4}, .uneven_stages = true});
  expect_quiet(job, 5);
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank == 3) timing.data_waits *= 5;
  };
  EXPECT_THAT(after(job, 3).stragglers(), ElementsAre(1, 3, 5, 7)) << "one link cannot tell";
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank == 3) timing.data_waits *= 5;
    if (rank == 3) timing.next_stage += 0.02;
    if (rank == 11) timing.previous_stage += 0.02;
  };
  const Verdict verdict = after(job, 3);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(3));
  EXPECT_THAT(straggler_text(job.roster(), verdict, 3), says("from network", "its data transfers"));
}

TEST(StragglerAnalyzer, ReportsAWholeJobThatSlowsAndWhy) {
  const std::vector<std::pair<std::string, std::function<void(Timing&)>>> cases{
      {"compute", [](Timing& timing) { timing.compute *= 1.2; }},
      {"data", [](Timing& timing) { timing.loading += 0.03; }},
      {"network", [](Timing& timing) { timing.data_waits += 0.03; }},
      {"throttling", [](Timing& timing) { timing.compute += timing.paused = 0.03; }}};
  for (const auto& [cause, slow_down] : cases) {
    for (const Topology topology : {Topology{.data = 8}, Topology{.pipeline = 2, .data = 2}}) {
      SimulatedJob job({.topology = topology, .uneven_stages = true});
      expect_quiet(job, 10);
      job.disturb = [&change = slow_down](int, int64_t, Timing& timing) { change(timing); };
      const Verdict verdict = after(job, 3);
      EXPECT_THAT(verdict.stragglers(), IsEmpty()) << cause;
      EXPECT_EQ(cause_of_job(verdict), cause);
      job.disturb = nullptr;
      expect_quiet(job, 3);
    }
  }
}

TEST(StragglerAnalyzer, OnCpusASmallExcessMustLast) {
  SimulatedJob job({.topology = {.data = 4}, .on_gpus = false});
  job.disturb = slowing(1, 1.2);
  expect_quiet(job, 5);
  EXPECT_THAT(after(job, 5).stragglers(), ElementsAre(1));
  job.disturb = slowing(2, 1.7);
  EXPECT_THAT(after(job, 2).stragglers(), ElementsAre(2));
}

// The quickstart's job.
SimulatedJob::Options on_cpus(int ranks_to_a_host) {
  return {.topology = {2, 2, 2},
          .uneven_stages = true,
          .on_gpus = false,
          .ranks_to_a_host = ranks_to_a_host};
}

// Other work takes the rank's core for as long as it computes, and holds up its transfers.
void crowd(Timing& timing) {
  timing.compute_queued = timing.compute;
  timing.tensor_waits += 0.06;
  timing.threads_queued = timing.compute_queued + 0.06;
}

void expect_nobody_named(SimulatedJob& job, int reports) {
  for (int i = 0; i < reports; ++i) ASSERT_THAT(job.report().stragglers(), IsEmpty()) << i;
}

TEST(CpuContention, NamesNoRankOfOneHostButSaysThatTheJobWaitsForCores) {
  SimulatedJob job(on_cpus(8));
  expect_quiet(job, 5);
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank == 2 || rank == 5) crowd(timing);
  };
  expect_nobody_named(job, 30);
  EXPECT_THAT(slowdown_text(job.report().job.value_or(JobSlowdown{})),
              says("from throttling", "Its cores are busy"));
}

TEST(CpuContention, BlamesNoNetworkOnOneHostThoughTheKernelCountsNoWaits) {
  SimulatedJob job(on_cpus(8));
  expect_quiet(job, 5);
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank == 2) timing.tensor_waits += 0.1;
  };
  expect_nobody_named(job, 30);
  EXPECT_EQ(cause_of_job(job.report()), "throttling");
}

TEST(CpuContention, TellsASlowLinkBetweenHostsFromThreadsThatLackACore) {
  for (const bool lacks_core : {true, false}) {
    SimulatedJob job(on_cpus(1));
    expect_quiet(job, 5);
    job.disturb = [=](int rank, int64_t /*step*/, Timing& timing) {
      if (rank == 2) timing.tensor_waits += 0.1;
      if (rank == 2 && lacks_core) timing.threads_queued = 0.1;
    };
    const Verdict verdict = after(job, 5);
    EXPECT_EQ(cause_of(verdict, 2), lacks_core ? "none" : "network");
    EXPECT_EQ(cause_of_job(verdict), lacks_core ? "throttling" : "none");
  }
}

TEST(CpuContention, NamesTheRanksOfTheOneBusyHost) {
  SimulatedJob job(on_cpus(2));
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    if (rank / 2 == 1) crowd(timing);
  };
  const Verdict verdict = after(job, 3);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(2, 3));
  EXPECT_THAT(straggler_text(job.roster(), verdict, 3),
              says("from throttling", "cores are busier"));
  EXPECT_NEAR(verdict.ranks[3].slowdown, 2, 1e-9);
}

TEST(CpuContention, ComparesAHostWithUnlikeWorkWithItsOwnPast) {
  SimulatedJob job(on_cpus(4));
  double crowding = 1;  // by the second stage's own ranks
  job.disturb = [&](int rank, int64_t /*step*/, Timing& timing) {
    if (rank >= 4) timing.compute_queued = crowding * timing.compute;
  };
  expect_quiet(job, 30);
  crowding = 3;
  const Verdict verdict = after(job, 3);
  ASSERT_THAT(verdict.stragglers(), ElementsAre(4, 5, 6, 7));
  EXPECT_THAT(straggler_text(job.roster(), verdict, 4), says("busier than they were"));
}

TEST(CpuContention, StillNamesARankThatIsSlow) {
  SimulatedJob job(on_cpus(8));
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    crowd(timing);
    if (rank == 6) timing.compute *= 2;
  };
  expect_named_alone_in_three_reports(job, 6);
}

TEST(CpuContention, OverlooksTheHostsOfGpusThatAreKeptBusy) {
  SimulatedJob job({{.tensor = 2, .data = 4}});
  job.disturb = [](int rank, int64_t /*step*/, Timing& timing) {
    timing.threads_queued = 0.1;
    if (rank == 2) timing.tensor_waits *= 5;
  };
  EXPECT_EQ(cause_of(after(job, 3), 2), "network");
}

TEST(StealClock, AccountsForDelaysByWhatOneCoreHasLost) {
  const std::string path = concat(testing::TempDir(), "stat-", getpid());
  const auto write = [&](int first, int second) {
    std::ofstream(path) << concat("cpu  8 0 6 4 2 0 2 ", first + second, " 0 0\n",
                                  "cpu0 4 0 3 2 1 0 1 ", first, " 0 0\n", "cpu1 4 0 3 2 1 0 1 ",
                                  second, " 0 0\nintr 1 2 3 4 5 6 7 8\n");
  };
  write(500, 700);
  StealClock steal(path);
  EXPECT_EQ(steal.part_of(0.08), 0);
  write(503, 702);
  EXPECT_DOUBLE_EQ(steal.part_of(0.08), 0.03);
  write(503, 750);
  EXPECT_DOUBLE_EQ(steal.part_of(0.02), 0.02);
  EXPECT_DOUBLE_EQ(steal.part_of(0.08), 0.01) << "no more than a tick is kept";
  std::filesystem::remove(path);
  EXPECT_EQ(steal.part_of(0.08), 0);
}

TEST(Statistics, MediansOfOthersAreThoseOfBruteForce) {
  std::mt19937 random(1);
  for (size_t count = 2; count < 12; ++count) {
    std::vector<double> values(count);
    for (double& value : values) value = static_cast<double>(random() % 6);
    const std::vector<double> medians = medians_of_others(values);
    for (int i = 0; i < std::ssize(values); ++i) {
      std::vector<double> others = values;
      others.erase(others.begin() + i);
      std::ranges::sort(others);
      EXPECT_EQ(medians[i], (others[(others.size() - 1) / 2] + others[others.size() / 2]) / 2);
    }
  }
}

}  // namespace
}  // namespace braid::test
