#include <ATen/ATen.h>

#include "tests/support/ranks.h"
#include "tests/support/scenario.h"

namespace braid::test {
namespace {

// A group that only notes how many elements each operation carries.
class SizeRecorder final : public Transport {
 public:
  explicit SizeRecorder(std::vector<int64_t>& sizes) : sizes_(sizes) {}
  std::function<void()> start(const Operation& operation) override {
    sizes_.push_back(operation.output.numel());
    return [] {};
  }

 private:
  std::vector<int64_t>& sizes_;
};

TEST(DataParallel, StartsEachBucketWhenItAndThoseBeforeItAreComplete) {
  for (const bool overlap : {true, false}) {
    std::vector<int64_t> started;
    const Mesh mesh({.data = 2}, 0, at::kCPU,
                    [&](const Group&) { return std::make_unique<SizeRecorder>(started); });
    ParameterSet parameters;
    std::vector<const Parameter*> layers;
    for (const int64_t size : {128, 256, 384}) {
      layers.push_back(&parameters.declare(Placement::replicated(concat(size), {size}, {})));
      parameters.end_layer();
    }
    DistributedDataParallel model(
        parameters, mesh, {.sharding = Sharding::none, .overlap = overlap, .bucket_mib = 0});
    model.begin_step(2);
    for (const int layer : {2, 1, 0, 1}) layers[layer]->mark_grad_ready();
    EXPECT_TRUE(started.empty()) << "the last layer has another micro-batch to come";
    layers[2]->mark_grad_ready();
    EXPECT_EQ(started, overlap ? (std::vector<int64_t>{384, 256}) : std::vector<int64_t>());
    EXPECT_THROW(layers[2]->mark_grad_ready(), std::invalid_argument);
    model.finish_gradients();
    EXPECT_EQ(started, (std::vector<int64_t>{384, 256, 128}));
  }
}

TEST(DataParallel, OverlapAndEvaluationChangeNoBit) {
  for (const bool sharded : {true, false}) {
    Scenario scenario(Family::gpt2);
    scenario.steps = 3;
    scenario.options.optimizer.distributed = sharded;
    scenario.options.parallel = {.overlap = false, .bucket_mib = 0};
    const Outcome calm = train(scenario, {.pipeline = 2, .data = 2});
    scenario.options.parallel.overlap = true;
    run_threads({.pipeline = 2, .data = 2}, [&](const Mesh& mesh) {
      Training training(scenario, mesh);
      for (int64_t step = 1; step <= scenario.steps; ++step) {
        training.evaluate(step);
        training.step(step);
      }
      EXPECT_TRUE(identical(training.weights(), calm.last_weights));
    });
  }
}

TEST(DataParallel, ARankWhoseShardIsAllPaddingTakesPart) {
  Scenario scenario;
  scenario.model = {.layers = 1,
                    .hidden = 2,
                    .heads = 1,
                    .vocab = 5,
                    .init_std = 0.5,
                    .ffn = 2,
                    .tie_embeddings = true};
  scenario.steps = 3;
  scenario.options.parallel.bucket_mib = 0;
  const Outcome expected = train(scenario.reference());
  run_threads({.pipeline = 3, .data = 3}, [&](const Mesh& mesh) {
    const bool owns_nothing =
        Training(scenario, mesh).engine().optimizer().model().layout().owned_spans().empty();
    EXPECT_EQ(owns_nothing, mesh.data().rank() > 0 && mesh.pipeline().rank() != 1);
    expect_agreement(train(scenario, mesh), expected);
  });
}

}  // namespace
}  // namespace braid::test
