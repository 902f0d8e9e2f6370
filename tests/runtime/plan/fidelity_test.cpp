#include <ATen/Context.h>

#include <iostream>

#include "runtime/plan/predict.h"
#include "tests/support/fake_transport.h"
#include "tests/support/live_bytes.h"
#include "tests/support/mixes.h"

// The planner's memory and bytes, against those of the real Engine.
namespace braid::test {
namespace {

// What rings would send for it. Written apart from the planner's Network.
int64_t bytes_on_the_wire(const Operation& operation, int64_t ranks) {
  using enum Operation::Kind;
  int64_t sent = 0;
  for (const Transfer& transfer : operation.transfers) {
    if (transfer.direction == Transfer::Direction::send)
      sent += static_cast<int64_t>(transfer.tensor.nbytes());
  }
  if (operation.kind == exchange) return sent;
  const auto output = static_cast<int64_t>(operation.output.nbytes());
  if (operation.kind == all_reduce) return 2 * (ranks - 1) * divide_up(output, ranks);
  if (operation.kind == reduce_scatter) return (ranks - 1) * output;
  return operation.kind == broadcast ? output : output - output / ranks;
}

class Counted final : public Transport {
 public:
  Counted(const Group& group, BytesByAxis& sent) : group_(group), sent_(sent) {}
  std::function<void()> start(const Operation& operation) override {
    sent_[group_.axis] += bytes_on_the_wire(operation, std::ssize(group_.ranks));
    return absentees_.start(operation);
  }

 private:
  Group group_;
  BytesByAxis& sent_;
  FakeTransport absentees_;
};

struct Measured {
  int64_t peak;
  BytesByAxis sent;
};

// Its scratch memory differs from one processor to the next, and is no tensor of Braid's.
struct WithoutOneDnn {
  WithoutOneDnn() { at::globalContext().setUserEnabledMkldnn(false); }
  WithoutOneDnn(const WithoutOneDnn&) = delete;
  WithoutOneDnn& operator=(const WithoutOneDnn&) = delete;
  ~WithoutOneDnn() { at::globalContext().setUserEnabledMkldnn(true); }
};

// In a second step, since the first makes the scratch memory and learns FP8's scales.
Measured measure(const Scenario& scenario, Topology topology, int rank) {
  const WithoutOneDnn plain_products;
  LiveBytes bytes;
  BytesByAxis sent;
  const Mesh mesh(topology, rank, at::kCPU,
                  [&](const Group& group) { return std::make_unique<Counted>(group, sent); });
  Training training(scenario, mesh);
  if (topology.islands > 1) training.engine().start_local_steps();
  const int64_t without_batches = bytes.now();
  const std::vector<Batch> batches = training.micro_batches(1);
  // A Scenario's batches are views of the global one. The loader's have only a replica's tokens,
  // labels and perhaps positions, and one micro-batch's places.
  const int64_t planes = (scenario.isolates_documents ? 3 : 2) * std::ssize(batches) + 1;
  const int64_t excess =
      bytes.now() - without_batches - planes * static_cast<int64_t>(batches[0].tokens.nbytes());
  for (int step = 0; step < 2; ++step) {
    bytes.take_peak();
    sent = {};
    training.engine().update(0, training.engine().compute_gradients(batches));
  }
  return {bytes.take_peak() - excess, sent};
}

// Returns the largest error in a stage's memory.
double check_stages(const Mix& mix, bool checks_memory = true) {
  SCOPED_TRACE(concat(mix.topology.world(), " ranks: ", json_text(config_json(mix.config))));
  const Prediction prediction = predict(mix.config, load_hardware("cpu"), mix.topology.world());
  double worst = 0;
  for (int stage = 0; stage < mix.topology.pipeline; ++stage) {
    const int first = stage * mix.topology.stage_ranks();
    const Measured measured = measure(mix.scenario, mix.topology, first);
    EXPECT_EQ(prediction.stages[stage].sent.all, measured.sent.all) << "stage " << stage;
    if (!checks_memory) continue;
    const int last = first + mix.topology.stage_ranks() - 1;
    const int64_t peak = std::max(measured.peak, measure(mix.scenario, mix.topology, last).peak);
    const double error =
        static_cast<double>(prediction.stages[stage].memory.total()) / static_cast<double>(peak) -
        1;
    EXPECT_NEAR(error, 0, 0.1) << "stage " << stage << " took " << peak << ", " << error;
    worst = std::max(worst, std::abs(error));
  }
  return worst;
}

// The planner takes the load to be even, which it is if every token picks every expert.
void even_out(Mix& mix) {
  if (mix.topology.expert == 1) return;
  mix.config.model.experts_per_token = mix.config.model.experts;
  mix.scenario.model = mix.config.model;
}

using PlanOfMixes = testing::TestWithParam<Family>;

// The sweep's models are mostly weights, so each is also taken longer and wider, where the
// activations are most of the memory.
TEST_P(PlanOfMixes, HasTheEnginesMemoryAndBytes) {
  MixDrawer drawer(GetParam());
  double worst = 0;
  for (int i = 0; i < models_of_a_family(); ++i) {
    Scenario model = drawer.draw_model();
    for (int j = 0; j < kMixesOfAModel; ++j) {
      if (j == kMixesOfAModel / 2) {
        model.sequence_length *= 8;
        model.model.hidden *= 2;
        model.model.ffn = 72;
      }
      Mix mix = drawer.draw_mix(model);
      even_out(mix);
      mix.scenario.fused = true;
      mix.config.data.isolate_documents = mix.scenario.isolates_documents;
      if (j % 3 == 0) {
        mix.scenario.options.dtype = at::kBFloat16;
        mix.config.train.precision = Precision::bf16;
      }
      worst = std::max(worst, check_stages(mix));
    }
  }
  std::cout << "the largest error in memory: " << fixed(100 * worst, 1) << "%\n";
}

INSTANTIATE_TEST_SUITE_P(Each, PlanOfMixes, all_families(), family_name);

Mix plain_mix(const Scenario& scenario, Topology topology) {
  Config config{
      .model = scenario.model,
      .data = {.sequence_length = scenario.sequence_length},
      .train = {.global_batch = scenario.global_batch, .micro_batch = scenario.micro_batch},
      .parallel = scenario.options.parallel,
      .islands = scenario.options.islands};
  config.parallel.tensor = topology.tensor;
  config.parallel.pipeline = topology.pipeline;
  config.islands.count = topology.islands;
  return {scenario, topology, config};
}

TEST(PlanFidelity, CountsFp8sBytes) {
  Scenario scenario;
  scenario.model.ffn = 64;
  scenario.model.head_dim = 8;
  scenario.sequence_length = 16;
  scenario.fused = false;  // a CPU can only imitate it
  scenario.options.dtype = at::kBFloat16;
  scenario.options.fp8 = scenario.options.parallel.sequence = true;
  for (const auto schedule : {PipelineSchedule::gpipe, PipelineSchedule::zero_bubble}) {
    scenario.options.parallel.schedule = schedule;
    Mix mix = plain_mix(scenario, {2, 2, 2});
    mix.config.train.precision = Precision::fp8;
    check_stages(mix, /*checks_memory=*/false);
  }
}

TEST(PlanFidelity, HasTheIslandsOuterState) {
  Scenario scenario;
  for (const Compression compression : {Compression::none, Compression::uniform8}) {
    scenario.options.islands.compression = compression;
    check_stages(plain_mix(scenario, {.data = 2, .islands = 3}));
  }
}

TEST(PlanFidelity, HasTheScoresOfAttentionThatIsNotFused) {
  Scenario scenario;
  scenario.sequence_length = 1024;
  scenario.global_batch = scenario.micro_batch = 1;
  scenario.fused = false;
  Mix mix = plain_mix(scenario, {});
  mix.config.train.kernels = KernelChoice::reference;
  check_stages(mix);
}

TEST(PlanFidelity, HasTheLogitsOfOneChunk) {
  Scenario scenario;
  scenario.model.vocab = 4000;
  scenario.sequence_length = 250;
  scenario.global_batch = scenario.micro_batch = 10;
  for (const int tensor : {1, 2}) check_stages(plain_mix(scenario, {.tensor = tensor}));
}

// These the planner draws out from shorter ones.
TEST(PlanFidelity, HoldsForLongSteps) {
  Scenario scenario;
  scenario.micro_batch = 1;
  scenario.global_batch = 61;
  scenario.model.layers = 6;
  for (const auto schedule : {PipelineSchedule::gpipe, PipelineSchedule::zero_bubble}) {
    scenario.options.parallel = {.schedule = schedule, .chunks = 2};
    check_stages(plain_mix(scenario, {.pipeline = 3}));
  }
}

}  // namespace
}  // namespace braid::test
