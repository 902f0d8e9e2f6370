#include <gmock/gmock.h>

#include "runtime/health/replica_hash_check.h"
#include "tests/support/checkpoints.h"
#include "tests/support/islands.h"
#include "tests/support/ranks.h"

// Balancing without an auxiliary loss. The sweep in mixes_test has it in every layout.
namespace braid::test {
namespace {

constexpr const char* kFirstBias = "blocks.0.mlp.routing_bias";

TEST(RoutingBias, MovesByItsRateAgainstTheGlobalBatchsLoad) {
  run_threads({.tensor = 2, .pipeline = 2, .data = 2, .expert = 2}, [](const Mesh& mesh) {
    Training training(Scenario(Family("deepseek_v3")), mesh);
    training.step(1);
    const at::Tensor tokens = training.engine().expert_load()[0].slice(0, 0, 4);
    training.evaluate(2);
    const at::Tensor bias = training.buffers().at(kFirstBias);
    EXPECT_EQ(tokens.sum().item<double>(), 12 * 8 * 2);
    for (int64_t expert = 0; expert < 4; ++expert) {
      const double excess = tokens[expert].item<double>() - 48;
      EXPECT_EQ(bias[expert].item<float>(), excess == 0 ? 0 : std::copysign(0.03F, -excess));
    }
  });
}

TEST(RoutingBias, StaysThroughASkippedStepOrAtARateOfZero) {
  const Mesh alone({}, 0, at::kCPU, nullptr);
  Scenario scenario(Family("glm4_moe"));
  Training training(scenario, alone);
  training.step(1);
  const NamedTensors before = training.buffers();
  EXPECT_GT(norm_of(before), 0);
  Engine& engine = training.engine();
  const at::Tensor loss = engine.compute_gradients(training.micro_batches(2));
  EXPECT_FALSE(engine.update(1e-2, loss.mul(NAN)).applied.item<bool>());
  EXPECT_TRUE(identical(training.buffers(), before));

  scenario.model.routing_bias_rate = 0;
  Training still(scenario, alone);
  still.step(1);
  EXPECT_EQ(norm_of(still.buffers()), 0);
}

TEST(RoutingBias, IsFloatInABf16ModelAndIsHashed) {
  Scenario scenario(Family("deepseek_v3"));
  scenario.options.dtype = at::kBFloat16;
  run_threads({.tensor = 2, .data = 2}, [&](const Mesh& mesh) {
    Training training(scenario, mesh);
    training.step(1);
    const ParameterSet& parameters = training.engine().parameters();
    ReplicaHashCheck check(parameters, training.engine().optimizer());
    check.post();
    EXPECT_THAT(check.finish(), testing::IsEmpty());
    if (mesh.rank() == 3) parameters.buffers().front().weight()[1].add_(1e-7);
    check.post();
    const std::vector<HashMismatch> found = check.finish();
    ASSERT_EQ(found.size(), 1U);
    EXPECT_EQ(found[0].tensor, kFirstBias);
    EXPECT_EQ(found[0].ranks, std::vector{3});
  });
}

TEST(RoutingBias, IslandsEachMoveTheirOwnAndAverageThemAtTheOuterSync) {
  Scenario scenario(Family("glm4_moe"));
  scenario.islands = {.count = 2, .sync_every = 2, .start_step = 0};
  run_threads({.islands = 2}, [&](const Mesh& mesh) {
    Training training(scenario, mesh);
    const auto of_both = [&] {
      const at::Tensor& own = training.engine().optimizer().model().frozen().buffers().flat();
      at::Tensor both = own.new_empty({2, own.numel()});
      mesh.world().all_gather(both, own).wait();
      return both;
    };
    TrainingProgress progress;
    for (progress.step = 1; progress.step <= 2; ++progress.step) {
      training.islands().begin_step(progress);
      const StepOutcome outcome = training.step(progress.step);
      const at::Tensor apart = of_both();
      EXPECT_FALSE(apart[0].equal(apart[1]));
      const bool syncs = training.islands()
                             .end_step(progress, at::ones({}, at::kLong), outcome.applied)
                             .has_value();
      EXPECT_EQ(syncs, progress.step == 2);
      EXPECT_TRUE(of_both().equal(syncs ? apart.mean(0).expand_as(apart) : apart));
    }
  });
}

}  // namespace
}  // namespace braid::test
