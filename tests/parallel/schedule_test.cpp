#include "parallel/pipeline/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "parallel/pipeline/stage_partition.h"
#include "runtime/model/specs.h"

namespace braid::test {
namespace {

using enum Action::Kind;
using Posted = std::vector<Action>;

// Completes the oldest `send` of one stage with the oldest `receive` of its neighbour, if both
// exist.
bool pair_off(Posted& sender, Action::Kind send, Posted& receiver, Action::Kind receive) {
  const auto from = std::ranges::find(sender, send, &Action::kind);
  const auto to = std::ranges::find(receiver, receive, &Action::kind);
  if (from == sender.end() || to == receiver.end()) return false;
  EXPECT_EQ(from->micro_batch, to->micro_batch) << "messages have no tags, and these two crossed";
  sender.erase(from);
  receiver.erase(to);
  return true;
}

// Whether all stages reach their ends when no send is buffered.
bool finishes(const std::vector<Schedule>& schedules) {
  std::vector<size_t> next(schedules.size());
  std::vector<Posted> posted(schedules.size());
  for (bool moved = true; moved;) {
    moved = false;
    for (size_t s = 0; s < schedules.size(); ++s) {
      const auto more = [&](bool transfer) {
        return next[s] < schedules[s].size() && schedules[s][next[s]].is_transfer() == transfer;
      };
      if (posted[s].empty()) {
        while (more(false)) ++next[s];
        while (more(true)) posted[s].push_back(schedules[s][next[s]++]);
        moved |= !posted[s].empty();
      }
      if (s == 0) continue;
      moved |= pair_off(posted[s - 1], send_activation, posted[s], receive_activation);
      moved |= pair_off(posted[s], send_gradient, posted[s - 1], receive_gradient);
    }
  }
  return std::ranges::all_of(posted, &Posted::empty);
}

std::vector<Action::Kind> life_of(const Schedule& schedule, int64_t micro_batch) {
  std::vector<Action::Kind> kinds;
  for (const Action& action : schedule) {
    if (action.micro_batch == micro_batch) kinds.push_back(action.kind);
  }
  return kinds;
}

std::vector<Action::Kind> whole_life(Share stage) {
  std::vector kinds{receive_activation, forward,  send_activation,
                    receive_gradient,   backward, send_gradient};
  std::erase_if(kinds, [&](Action::Kind kind) {
    return (stage.is_first() && (kind == receive_activation || kind == send_gradient)) ||
           (stage.is_last() && (kind == send_activation || kind == receive_gradient));
  });
  return kinds;
}

int64_t most_in_flight(const Schedule& schedule) {
  int64_t now = 0;
  int64_t most = 0;
  for (const Action& action : schedule) {
    if (action.kind == forward) most = std::max(most, ++now);
    if (action.kind == backward) --now;
  }
  return most;
}

void check_schedules(PipelineSchedule kind, int stages, int64_t count) {
  SCOPED_TRACE(concat(stages, " stages, ", count, " micro-batches"));
  std::vector<Schedule> training;
  std::vector<Schedule> evaluation;
  for (int stage = 0; stage < stages; ++stage) {
    training.push_back(training_schedule(kind, {stage, stages}, count));
    evaluation.push_back(evaluation_schedule({stage, stages}, count));
    for (int64_t i = 0; i < count; ++i)
      ASSERT_EQ(life_of(training.back(), i), whole_life({stage, stages}));
    ASSERT_EQ(most_in_flight(training.back()),
              kind == PipelineSchedule::gpipe ? count : std::min<int64_t>(stages - stage, count));
    ASSERT_EQ(most_in_flight(evaluation.back()), count);
  }
  ASSERT_TRUE(finishes(training));
  ASSERT_TRUE(finishes(evaluation));
}

TEST(Schedules, AreCompleteBoundedAndFreeOfDeadlock) {
  for (const auto kind : {PipelineSchedule::gpipe, PipelineSchedule::one_forward_one_backward}) {
    for (int stages = 1; stages <= 12; ++stages) {
      for (int64_t count = 1; count <= 20; ++count) check_schedules(kind, stages, count);
    }
  }
}

TEST(Schedules, TheDeadlockCheckCanFail) {
  EXPECT_FALSE(finishes({{{send_activation, 1}, {forward, 2}, {receive_gradient, 0}},
                         {{send_gradient, 0}, {forward, 2}, {receive_activation, 1}}}));
}

std::vector<LayerSpec> llama_layers(int64_t blocks, int64_t vocabulary) {
  return layer_specs({{.layers = blocks, .hidden = 2048, .heads = 16, .vocab = vocabulary}, 1024},
                     {});
}

TEST(Stages, HoldEveryLayerOnceAndInOrder) {
  for (int64_t blocks = 1; blocks <= 12; ++blocks) {
    for (const auto kind : {StagePartition::balanced, StagePartition::uniform}) {
      for (int64_t stages = 1; stages <= blocks + (kind == StagePartition::balanced ? 2 : 1);
           ++stages) {
        const std::vector<int64_t> cuts =
            partition_stages(llama_layers(blocks, 1000), stages, kind);
        ASSERT_EQ(std::ssize(cuts), stages + 1);
        EXPECT_EQ(cuts.front(), 0);
        EXPECT_EQ(cuts.back(), blocks + 2);
        EXPECT_EQ(std::ranges::adjacent_find(cuts, std::greater_equal()), cuts.end());
      }
    }
  }
}

TEST(Stages, AHeavyHeadTakesThePlaceOfBlocks) {
  // This head costs as much as 4.8 blocks.
  const std::vector<LayerSpec> layers = llama_layers(19, 128256);
  EXPECT_EQ(partition_stages(layers, 4, StagePartition::balanced),
            (std::vector<int64_t>{0, 7, 13, 19, 21}));
  EXPECT_EQ(partition_stages(layers, 4, StagePartition::uniform),
            (std::vector<int64_t>{0, 6, 11, 16, 21}));
}

}  // namespace
}  // namespace braid::test
