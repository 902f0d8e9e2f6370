#include <ATen/ops/scalar_tensor.h>

#include <random>

#include "runtime/config/keys.h"
#include "runtime/config/layout.h"
#include "runtime/config/parallel_checks.h"
#include "tests/support/checkpoints.h"
#include "tests/support/ranks.h"

// The first promise, for all the options together.
namespace braid::test {
namespace {

constexpr int kMostRanks = 16;
constexpr int kModelsOfAFamily = 5;
constexpr int kMixesOfAModel = 11;

struct Mix {
  Scenario scenario;
  Topology topology;
  Json keys;
};

// Draws keys blindly, and lets the config's own checks say which go together.
class MixDrawer {
 public:
  explicit MixDrawer(Family family) : family_(family), random_(static_cast<int>(family) + 1) {}

  Scenario draw_model() {
    Scenario scenario(family_);
    ModelConfig& model = scenario.model;
    model.layers = one_of<int64_t>({1, 2, 3, 4, 5, 7});
    model.heads = 12;
    model.kv_heads = one_of<int64_t>({1, 2, 3, 4, 12});
    model.head_dim = one_of<int64_t>({4, 6});
    model.hidden = one_of<int64_t>({16, 19});
    model.ffn = 24;
    model.tie_embeddings = coin();
    model.dropout = one_of({0.0, 0.2, 0.2});
    if (family_ == Family::llama) model.attention_bias = model.mlp_bias = coin();
    scenario.sequence_length = one_of<int64_t>({5, 6, 12, 24});
    if (is_mixture(family_)) draw_experts(model);
    return scenario;
  }

  Mix draw_mix(const Scenario& model) {
    while (true) {
      const int data = one_of({1, 2, 2, 3, 4});
      const Config config = draw_config(model, data);
      const ParallelConfig& parallel = config.parallel;
      const auto world =
          static_cast<int>(parallel.tensor * parallel.context * parallel.pipeline * data);
      if (world > kMostRanks) continue;
      try {
        check_parallel_keys(config);
        return {scenario_of(model, config), choose_topology(config, world), config_json(config)};
      } catch (const InputError&) {
        continue;
      }
    }
  }

 private:
  template <class Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  }
  bool coin() { return random_() % 2 == 0; }

  void draw_experts(ModelConfig& model) {
    model.experts = one_of<int64_t>({4, 6, 12});
    model.experts_per_token = one_of<int64_t>({1, 2, 3});
    if (family_ != Family::qwen3_moe) return;
    model.normalize_routing = coin();
    if (model.layers == 1 || coin()) return;
    model.dense_layers = {static_cast<int64_t>(random_() % model.layers)};
    model.dense_ffn = 36;
  }

  Config draw_config(const Scenario& model, int data) {
    using enum PipelineSchedule;
    Config config{.model = model.model, .data = {.sequence_length = model.sequence_length}};
    ParallelConfig& parallel = config.parallel;
    parallel = {.tensor = one_of({1, 2, 2, 3, 4, 6}),
                .pipeline = one_of({1, 2, 2, 3, 3, 4, 6}),
                .context = one_of({1, 1, 2, 2, 3, 4}),
                .expert = is_mixture(family_) ? one_of({1, 2, 2, 3, 4, 6}) : 1,
                .sequence = coin(),
                .schedule = one_of({gpipe, one_forward_one_backward, one_forward_one_backward,
                                    interleaved, zero_bubble}),
                .chunks = one_of({1, 1, 2, 3}),
                .overlap = one_of({true, true, false}),
                .bucket_mib = one_of({0.0, 0.02, 128.0})};
    parallel.partition =
        one_of<Partition>({StagePartition::balanced, StagePartition::uniform,
                           draw_counts(parallel.pipeline * parallel.chunks, model.model.layers)});
    config.optimizer.distributed = one_of({true, true, true, false});
    config.optimizer.shard_weights = one_of({true, true, false});
    config.train.recompute = one_of({Recompute::none, Recompute::selective, Recompute::full});
    config.train.micro_batch = one_of({1, 2});
    config.train.global_batch = config.train.micro_batch * data * one_of({1, 2, 3, 4, 5, 7});
    return config;
  }

  BlockCounts draw_counts(int64_t parts, int64_t blocks) {
    BlockCounts counts(parts);
    for (int64_t i = 0; i < blocks; ++i) ++counts[random_() % parts];
    return counts;
  }

  Scenario scenario_of(Scenario scenario, const Config& config) {
    scenario.global_batch = config.train.global_batch;
    scenario.micro_batch = config.train.micro_batch;
    scenario.options.parallel = config.parallel;
    scenario.options.recompute = config.train.recompute;
    scenario.options.optimizer.distributed = config.optimizer.distributed;
    scenario.options.optimizer.shard_weights = config.optimizer.shard_weights;
    scenario.fused = one_of({true, true, false});
    scenario.isolates_documents = coin();
    if (coin()) return scenario;
    scenario.live_labels = {scenario.sequence_length};
    while (std::ssize(scenario.live_labels) < scenario.global_batch)
      scenario.live_labels.push_back(static_cast<int64_t>(random_() % scenario.sequence_length));
    return scenario;
  }

  Family family_;
  std::mt19937 random_;
};

struct Leg {
  NamedTensors loaded;
  NamedTensors gradients;
  NamedTensors numbers;
  NamedTensors saved;
};

// Resumes from the step before. The evaluation reads weights that may still be on their way.
Leg run_leg(SavedRun& run, const Scenario& scenario, Topology topology, int64_t step, bool saves) {
  Leg result;
  run_threads(topology, [&](const Mesh& mesh) {
    Training training(scenario, mesh);
    if (step > 1) {
      run.load(state_of(training), step - 1);
      training.engine().optimizer().publish_masters();
    }
    Leg leg{gather_state(training)};
    const StepOutcome outcome = training.step(step);
    leg.numbers = {{"loss", outcome.loss},
                   {"norm", outcome.gradient_norm},
                   {"next loss", at::scalar_tensor(training.evaluate(step + 1))}};
    leg.gradients = training.gradients();
    if (saves) run.save(mesh, state_of(training), step);
    if (saves) leg.saved = gather_state(training);
    if (mesh.rank() == 0) result = std::move(leg);
  });
  return result;
}

// Those that are in effect, so that the sweep can show that it has not missed one.
std::map<std::string, bool> traits_of(const Mix& mix) {
  const auto& [tensor, pipeline, data, islands, context, expert] = mix.topology;
  const EngineOptions& options = mix.scenario.options;
  const ParallelConfig& parallel = options.parallel;
  const bool splits = parallel.sequence && tensor > 1;
  const bool shards = options.optimizer.shard_weights && context * data > 1;
  const auto has = [&](PipelineSchedule kind) { return pipeline > 1 && parallel.schedule == kind; };
  std::map<std::string, bool> traits{
      {"gpipe", has(PipelineSchedule::gpipe)},
      {"1f1b", has(PipelineSchedule::one_forward_one_backward)},
      {"interleaved", has(PipelineSchedule::interleaved) && parallel.chunks > 1},
      {"zero-bubble on a split sequence", has(PipelineSchedule::zero_bubble) && splits},
      {"block counts", pipeline > 1 && std::holds_alternative<BlockCounts>(parallel.partition)},
      {"sharded weights on a split sequence", shards && splits},
      {"shared heads", mix.scenario.model.kv_heads < tensor},
      {"selective", options.recompute == Recompute::selective},
      {"full with dropout", options.recompute == Recompute::full && mix.scenario.model.dropout > 0},
      {"no overlap", !parallel.overlap && data > 1},
      {"all three axes", tensor > 1 && pipeline > 1 && data > 1},
      {"context ranks with isolated documents", context > 1 && mix.scenario.isolates_documents},
      {"context ranks on a split sequence", context > 1 && splits},
      {"context ranks in a pipeline", context > 1 && pipeline > 1},
      {"more context ranks than key heads", mix.scenario.model.kv_heads < context}};
  if (mix.scenario.model.experts == 0) return traits;
  traits.insert({{"experts over context ranks", expert > 1 && context > 1},
                 {"experts with replicas", expert > 1 && expert < context * data},
                 {"experts over tensor ranks", expert > 1 && tensor > 1},
                 {"experts in a pipeline", expert > 1 && pipeline > 1},
                 {"experts with sharded weights", expert > 1 && shards}});
  return traits;
}

using Mixes = testing::TestWithParam<Family>;

TEST_P(Mixes, AgreeWithOneProcessAndEachResumesInTheNext) {
  MixDrawer drawer(GetParam());
  std::map<std::string, int> counts;
  const auto lacks_a_trait = [&] {
    return std::ranges::any_of(counts, [](const auto& entry) { return entry.second == 0; });
  };
  for (int i = 0; i < kModelsOfAFamily * (lacks_a_trait() ? 2 : 1); ++i) {
    const Scenario model = drawer.draw_model();
    SavedRun run;
    NamedTensors saved;
    for (int64_t step = 1; step <= kMixesOfAModel && !HasFailure(); ++step) {
      const Mix mix = drawer.draw_mix(model);
      SCOPED_TRACE(concat(mix.topology.world(), " ranks: ", json_text(mix.keys)));
      for (const auto& [trait, has_it] : traits_of(mix)) counts[trait] += has_it ? 1 : 0;
      const Leg expected = run_leg(run, mix.scenario.reference(), {}, step, /*saves=*/false);
      const Leg actual = run_leg(run, mix.scenario, mix.topology, step, /*saves=*/true);
      EXPECT_TRUE(identical(actual.loaded, step == 1 ? expected.loaded : saved));
      EXPECT_TRUE(agree(actual.gradients, expected.gradients));
      EXPECT_TRUE(agree(actual.numbers, expected.numbers));
      saved = actual.saved;
    }
  }
  for (const auto& [trait, count] : counts) EXPECT_GT(count, 0) << "no mix had " << trait;
}

std::string family_name(const testing::TestParamInfo<Family>& info) {
  return family_names().at(info.index);
}

INSTANTIATE_TEST_SUITE_P(Each, Mixes,
                         testing::Values(Family::gpt2, Family::llama, Family::qwen2, Family::qwen3,
                                         Family::mixtral, Family::qwen3_moe),
                         family_name);

}  // namespace
}  // namespace braid::test
