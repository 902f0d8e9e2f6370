#include "runtime/health/hang_diagnosis.h"

#include <random>

#include "tests/support/errors.h"
#include "tests/support/queued_device.h"

namespace braid::test {
namespace {

Failure diagnosed(const RankDumps& dumps, Topology topology) {
  return diagnose_hang(dumps, topology, 120, [](const std::vector<int>& ranks) {
    std::vector<RankProcess> processes;
    processes.reserve(ranks.size());
    for (const int rank : ranks) processes.push_back({1000 + rank, concat("node", rank / 8)});
    return processes;
  });
}

RankDump waiting_in(const char* operation, OpSequence sequence, int64_t number) {
  return {
      {.step = 7, .entered = {{sequence, number}}, .waits = {{operation, {{sequence, number}}}}}};
}

TEST(HangDiagnosis, NamesTheRankWhoseDeviceIsBehindThoughEveryHostHasLaunchedTheOperation) {
  for (int culprit = 0; culprit < 4; ++culprit) {
    RankDumps dumps;
    for (int rank = 0; rank < 4; ++rank) {
      QueuedDevice device;
      for (int step = 1; step <= 4; ++step) device.queue_step(step, {Axis::data});
      device.run(rank == culprit ? 5 : 6);
      dumps.emplace_back(RankDump{device.flight_recorder().snapshot()});
    }
    const Failure failure = diagnosed(dumps, {.data = 4});
    EXPECT_EQ(failure.ranks, std::vector{culprit});
    EXPECT_EQ(failure.kind, Failure::Kind::hang);
    EXPECT_THAT(failure.message,
                says(concat("at step 2, rank ", culprit, " (pid ", 1000 + culprit, " on node0)"),
                     "never entered all_reduce number 2 of the data group of rank 0",
                     "is stuck in a forward pass", "Merely waiting: ranks "));
    EXPECT_EQ(failure.details.at("waiting").size(), 3U);
  }
}

// The ranks of a job, which all follow one program of collectives and pipeline messages.
class Programs {
 public:
  Programs(Topology topology, std::mt19937& random)
      : topology_(topology), sequences_(topology.world()) {
    for (int i = 0; i < 30; ++i) {
      const Axis axis = std::array{Axis::tensor, Axis::data, Axis::pipeline}.at(random() % 3);
      for (int rank = 0; rank < topology.world(); ++rank) add(axis, rank);
    }
    for (std::vector<OpSequence>& sequences : sequences_) sequences.push_back({Axis::world});
  }

  size_t length(int rank) const { return sequences_[rank].size(); }

  // Runs them as far as they get if `culprit` stops before its operation number `stop`.
  RankDumps run_until_stuck(int culprit, size_t stop) const {
    std::vector<RankDump> ranks(topology_.world(), {{.step = 3, .doing = "computing"}});
    std::vector<size_t> next(ranks.size());
    for (bool has_moved = true; std::exchange(has_moved, false);) {
      for (int rank = 0; rank < std::ssize(ranks); ++rank) {
        FlightSnapshot& where = ranks[rank].where;
        if (!where.waits.empty() && !is_complete(ranks, rank)) continue;
        where.waits.clear();
        if (rank == culprit && next[rank] == stop) continue;
        const OpSequence sequence = sequences_[rank].at(next[rank]++);
        where.waits.push_back({"operation", {{sequence, ++where.entered[sequence]}}});
        has_moved = true;
      }
    }
    return {ranks.begin(), ranks.end()};
  }

 private:
  void add(Axis axis, int rank) {
    const Group group = topology_.group(axis, rank);
    std::vector<OpSequence>& sequences = sequences_[rank];
    if (axis != Axis::pipeline) return sequences.push_back({axis});
    if (group.index > 0)
      sequences.push_back({axis, OpSequence::Way::from, group.ranks[group.index - 1]});
    if (rank != group.ranks.back())
      sequences.push_back({axis, OpSequence::Way::to, group.ranks[group.index + 1]});
  }

  bool is_complete(std::vector<RankDump>& ranks, int rank) const {
    const auto [sequence, number] = ranks[rank].where.waits.front().numbers.front();
    if (sequence.way != OpSequence::Way::all) {
      const OpSequence back{
          sequence.axis,
          sequence.way == OpSequence::Way::to ? OpSequence::Way::from : OpSequence::Way::to, rank};
      return ranks[sequence.peer].where.entered[back] >= number;
    }
    int64_t least = number;
    for (const int member : topology_.group(sequence.axis, rank).ranks) {
      least = std::min(least, ranks[member].where.entered[sequence]);
    }
    return least == number;
  }

  Topology topology_;
  std::vector<std::vector<OpSequence>> sequences_;
};

TEST(HangDiagnosis, FindsTheOneRankThatStoppedAtTheEndOfAnyChainOfWaits) {
  std::mt19937 random(6);
  const auto draw = [&](size_t count) { return static_cast<int>(random() % count); };
  for (int trial = 0; trial < 200; ++trial) {
    const Topology topology{1 + draw(3), 1 + draw(4), 2 + draw(2)};
    const Programs programs(topology, random);
    const int culprit = draw(topology.world());
    RankDumps dumps = programs.run_until_stuck(culprit, draw(programs.length(culprit)));
    const Failure alive = diagnosed(dumps, topology);
    EXPECT_EQ(alive.ranks, std::vector{culprit}) << alive.message;
    EXPECT_THAT(alive.message, says("is stuck computing"));
    dumps[culprit].reset();
    const Failure frozen = diagnosed(dumps, topology);
    EXPECT_EQ(frozen.ranks, std::vector{culprit}) << frozen.message;
    EXPECT_THAT(frozen.message, says("at step 3", "is frozen"));
  }
}

TEST(HangDiagnosis, ADeadlockNamesBothSidesAndTheirOperations) {
  const Failure failure =
      diagnosed({waiting_in("send", {Axis::pipeline, OpSequence::Way::to, 1}, 4),
                 waiting_in("barrier", {Axis::world}, 9)},
                {.pipeline = 2});
  EXPECT_THAT(failure.ranks, testing::ElementsAre(0, 1));
  EXPECT_THAT(failure.message, says("never entered barrier number 9 of the world group",
                                    "never entered send number 4"));
}

TEST(HangDiagnosis, AnOperationThatAllHaveEnteredPointsToTheNetwork) {
  const RankDumps dumps(2, waiting_in("all_gather", {Axis::data}, 1234));
  EXPECT_THAT(diagnosed(dumps, {.data = 2}).message,
              says("all_gather number 1,234", "which all have entered", "network"));
}

TEST(HangDiagnosis, NamesTheIslandAndTheLinkBetweenIslands) {
  const Topology topology{.data = 2, .islands = 2};
  RankDumps dumps(4, waiting_in("all_gather", {Axis::bridge}, 9));
  EXPECT_THAT(diagnosed(dumps, topology).message,
              says("bridge group of rank 1", "suspect the network between the islands"));

  dumps[3].reset();
  EXPECT_THAT(diagnosed(dumps, topology).message,
              says("at step 7, rank 3 (pid 1003 on node0) in island 1 is frozen"));
  dumps[2].reset();
  const Failure failure = diagnosed(dumps, topology);
  EXPECT_THAT(failure.message, says("nothing is heard from island 1, so suspect the link"));
  EXPECT_EQ(failure.details.at("islands"), Json({1}));
}

TEST(HangDiagnosis, AStuckWriterIsBlamedAndNotThoseWhoWaitForTheSave) {
  RankDumps dumps(3, RankDump{{.step = 7, .awaits_others = true}});
  dumps[2] = RankDump{{.step = 7, .awaits_others = true, .stalled_task = "writing"}};
  const Failure failure = diagnosed(dumps, {.data = 3});
  EXPECT_EQ(failure.ranks, std::vector{2});
  EXPECT_THAT(failure.message, says("is stuck writing", "Merely waiting: ranks 0 and 1"));
}

TEST(HangDiagnosis, ALostRackGetsAShortMessageAndAFullRecord) {
  RankDumps dumps(4096, waiting_in("all_reduce", {Axis::data}, 5));
  std::fill_n(dumps.begin() + 64, 32, std::nullopt);
  const Failure failure = diagnosed(dumps, {.data = 4096});
  EXPECT_EQ(failure.ranks.size(), 32U);
  EXPECT_THAT(failure.hosts, testing::UnorderedElementsAre("node8", "node9", "node10", "node11"));
  EXPECT_LT(failure.message.size(), 800U);
}

}  // namespace
}  // namespace braid::test
