#include <random>

#include "runtime/config/layout.h"
#include "tests/support/configs.h"
#include "tests/support/errors.h"

namespace braid::test {
namespace {

TEST(Layout, ExpertsAndContextRanksThatCannotWorkAreRefusedByKey) {
  const auto refusal = [](const Words& overrides) { return [=] { load_with(overrides); }; };
  EXPECT_THAT(refusal({"model.experts=4"}), fails_saying("llama has none", "gpt_oss, mixtral"));
  EXPECT_THAT(refusal({"model.family=mixtral"}), fails_saying("set model.experts"));
  EXPECT_THAT(refusal({"parallel.expert=2"}), fails_saying("the model has no experts"));
  EXPECT_THAT(refusal({"parallel.context=3"}), fails_saying("6 pieces", "data.sequence_length"));
  for (const auto& [family, key, message] :
       {std::tuple{"mixtral", "model.experts_per_token=5", "is above model.experts (4)"},
        {"mixtral", "parallel.expert=3", "not a multiple of parallel.expert (3)"},
        {"mixtral", "model.normalize_routing=false", "always normalizes"},
        {"mixtral", "model.dense_layers=[0]", "experts in every block"},
        {"qwen3_moe", "model.dense_layers=[4]", "count from 0"},
        {"qwen3_moe", "model.dense_layers=[0,1,2,3]", "leaves no experts"}}) {
    EXPECT_THAT(refusal({concat("model.family=", family), "model.experts=4", key}),
                fails_saying(message));
  }
}

TEST(Layout, ARefusalGivesTheReasonAndTheNearest) {
  const auto on = [](int world, const Words& overrides) {
    return [=] { choose_topology(load_with(overrides), world); };
  };
  EXPECT_THAT(on(8, {"parallel.tensor=4"}),
              fails_saying("model.heads (6)", "work:\n  parallel.tensor=2 parallel.pipeline=1\n"));
  EXPECT_THAT(on(1, {"parallel.tensor=2", "parallel.pipeline=2"}),
              fails_saying("a multiple of 4 ranks", "(on 4 ranks)"));
  EXPECT_THAT(on(8, {"parallel.pipeline=8"}),
              fails_saying("at most 6 stages", "parallel.pipeline=4"));
  EXPECT_THAT(
      on(4, {"train.micro_batch=8"}),
      fails_saying("train.global_batch (16)", "train.micro_batch=4", "train.global_batch=32"));
  EXPECT_THAT(on(4, {"islands.count=3"}),
              fails_saying("islands.count (3) x", "a multiple of 3 ranks", "islands.count=1"));
  EXPECT_THAT(on(4, {"islands.count=2", "train.micro_batch=8"}),
              fails_saying("x 2 data ranks x islands.count (2)", "train.micro_batch=4"));
  EXPECT_THAT(
      on(6, {"parallel.context=4"}),
      fails_saying("parallel.context (4) x", "a multiple of 4 ranks", "parallel.context=2"));
  EXPECT_THAT(on(2, {"model.family=mixtral", "model.experts=8", "parallel.expert=4"}),
              fails_saying("over 2 data ranks", "parallel.expert=2"));
  EXPECT_THAT(on(8, {"optimizer.shard_group=3"}),
              fails_saying("optimizer.shard_group (3)", "8 data ranks", "optimizer.shard_group=4"));
  EXPECT_THAT(on(4, {"parallel.context=4", "data.sequence_length=32", "train.precision=fp8"}),
              fails_saying("cuts data.sequence_length (32) to 8"));
}

TEST(Layout, AShardGroupMayExceedTheRanksSoThatOneConfigRunsOnFewer) {
  const Config config = load_with({"optimizer.shard_group=4"});
  for (const auto& [world, shard_ranks] : {std::pair{1, 1}, {2, 2}, {4, 4}, {8, 4}})
    EXPECT_EQ(choose_topology(config, world).shard_ranks(), shard_ranks);
}

// Applies one line of a refusal to the job that was refused.
Topology follow(const std::string& suggestion, Words overrides, int world) {
  std::istringstream words(suggestion);
  for (std::string word; words >> word;) {
    if (word == "(on") words >> world;
    if (word.find('=') != std::string::npos) overrides.push_back(word);
  }
  return choose_topology(load_with(overrides), world);
}

TEST(Layout, EveryRefusalSuggestsSomethingAndAllOfItWorks) {
  std::mt19937 random(1);
  const auto up_to = [&](unsigned most) { return static_cast<int>(1 + random() % most); };
  int refused = 0;
  for (int trial = 0; trial < 600; ++trial) {
    const int world = up_to(24);
    const Words overrides{
        concat("parallel.tensor=", up_to(4)),
        concat("parallel.pipeline=", up_to(7)),
        concat("train.micro_batch=", up_to(4)),
        concat("train.global_batch=", up_to(24)),
        concat("islands.count=", trial % 300 < 200 ? 1 : up_to(4)),
        concat("parallel.context=", trial < 300 ? 1 : 1 << (up_to(3) - 1)),
        concat("parallel.expert=", trial < 300 ? 1 : up_to(4)),
        trial % 3 == 0 ? concat("optimizer.shard_group=", 1 + trial % 7)
                       : "optimizer.shard_group=null",
        "model.family=mixtral",
        "model.experts=12",
        trial % 2 == 0 ? "parallel.partition=uniform" : "parallel.partition=balanced"};
    try {
      EXPECT_EQ(choose_topology(load_with(overrides), world).world(), world);
    } catch (const InputError& error) {
      ++refused;
      EXPECT_THAT(error.what(), says("work:\n"));
      std::istringstream lines(error.what());
      lines.ignore(1000, '\n');
      for (std::string line; std::getline(lines, line);)
        EXPECT_NO_THROW(follow(line, overrides, world));
    }
  }
  EXPECT_GT(refused, 100);
}

}  // namespace
}  // namespace braid::test
