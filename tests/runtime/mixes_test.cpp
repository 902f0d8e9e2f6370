#include <ATen/ops/scalar_tensor.h>

#include "runtime/config/keys.h"
#include "runtime/model/specs.h"
#include "tests/support/checkpoints.h"
#include "tests/support/mixes.h"
#include "tests/support/ranks.h"

// The layout never changes the result, for random combinations of all the options.
namespace braid::test {
namespace {

struct Leg {
  NamedTensors loaded;
  NamedTensors gradients;
  NamedTensors numbers;
  NamedTensors saved;
  NamedTensors frozen;
  NamedTensors weights;
  std::array<NamedTensors, 2> moments;
  NamedTensors buffers;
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
    if (const at::Tensor z_loss = training.engine().z_loss(); z_loss.defined())
      leg.numbers["z-loss"] = z_loss;
    leg.gradients = training.gradients();
    leg.weights = training.weights();
    leg.buffers = training.buffers();
    if (scenario.options.optimizer.moments == MomentDtype::bf16)
      leg.moments = {training.moments(0), training.moments(1)};
    if (saves) run.save(mesh, state_of(training), step);
    if (saves) leg.saved = gather_state(training);
    if (saves) leg.frozen = training.frozen_weights();
    if (mesh.rank() == 0) result = std::move(leg);
  });
  return result;
}

// One process's weights and moments after its update from those gradients. Muon's iteration
// multiplies the null directions of a rank-deficient gradient by 3.4445^5 = 484, and its rounding
// with them. So updates are compared at equal gradients, as gradients are at equal weights.
Leg updated_alone(SavedRun& run, const Scenario& scenario, int64_t step,
                  const NamedTensors& gradients) {
  Scenario alone = scenario.reference();
  alone.fused = scenario.fused;
  const Mesh mesh({}, 0, at::kCPU, nullptr);
  Training training(alone, mesh);
  DistributedOptimizer& optimizer = training.engine().optimizer();
  if (step > 1) run.load(state_of(training), step - 1);
  for (const ShardedTensor& own :
       gradient_shards(training.engine().parameters(), optimizer.model()))
    own.values.copy_(gradients.at(own.name).flatten());
  optimizer.step(alone.options.optimizer.lr, at::scalar_tensor(0, at::kDouble));
  return {.weights = training.weights(), .moments = {training.moments(0), training.moments(1)}};
}

// The features in effect, so that the sweep can show that it has missed none.
std::map<std::string, bool> traits_of(const Mix& mix) {
  const auto& [tensor, pipeline, data, islands, context, expert, shard_group] = mix.topology;
  const EngineOptions& options = mix.scenario.options;
  const ParallelConfig& parallel = options.parallel;
  const bool splits = parallel.sequence && tensor > 1;
  const bool shards = options.optimizer.shard_weights && mix.topology.shard_ranks() > 1;
  const bool is_hybrid = shard_group > 1 && shard_group < context * data;
  const auto has = [&](PipelineSchedule kind) { return pipeline > 1 && parallel.schedule == kind; };
  std::map<std::string, bool> traits{
      {"gpipe", has(PipelineSchedule::gpipe)},
      {"1f1b", has(PipelineSchedule::one_forward_one_backward)},
      {"interleaved", has(PipelineSchedule::interleaved) && parallel.chunks > 1},
      {"zero-bubble on a split sequence", has(PipelineSchedule::zero_bubble) && splits},
      {"block counts", pipeline > 1 && std::holds_alternative<BlockCounts>(parallel.partition)},
      {"sharded weights on a split sequence", shards && splits},
      {"sharded weights in a pipeline", shards && pipeline > 1},
      {"sharded weights under zero-bubble", shards && has(PipelineSchedule::zero_bubble)},
      {"shard groups of the optimizer", is_hybrid && !shards},
      {"shard groups of weights", is_hybrid && shards},
      {"offloaded shards", options.optimizer.offload && data > 1},
      {"shared heads", mix.scenario.model.kv_heads < tensor},
      {"selective", options.recompute == Recompute::selective},
      {"full with dropout", options.recompute == Recompute::full && mix.scenario.model.dropout > 0},
      {"no overlap", !parallel.overlap && data > 1},
      {"pipelined tensor collectives", splits && parallel.tensor_overlap == true},
      {"all three axes", tensor > 1 && pipeline > 1 && data > 1},
      {"context ranks with isolated documents", context > 1 && mix.scenario.isolates_documents},
      {"context ranks on a split sequence", context > 1 && splits},
      {"context ranks in a pipeline", context > 1 && pipeline > 1},
      {"more context ranks than key heads", mix.scenario.model.kv_heads < context}};
  if (const TuningConfig& tuning = mix.scenario.model.tuning;
      !tuning.freeze.empty() || tuning.lora.is_on()) {
    const bool stops_early = forward_only_layers(layer_specs(mix.config.architecture(), {})) > 1;
    traits.insert(
        {{"a backward that stops early in a pipeline", stops_early && pipeline > 1},
         {"a backward that stops early in sharded weights", stops_early && shards},
         {"trainable tokens over tensor ranks", !tuning.trainable_tokens.empty() && tensor > 1}});
    if (tuning.lora.is_on())
      traits["adapters' dropout on a split sequence"] = tuning.lora.dropout > 0 && splits;
  }
  if (const Architecture model = mix.config.architecture();
      mix.config.model.family->defaults.sliding_window > 0) {
    const int64_t window =
        model.sliding_layers.empty() ? 0 : model.attention(model.sliding_layers[0]).op.window;
    const int64_t share = model.sequence_length / context;
    traits.insert(
        {{"a window within a context rank's share", context > 1 && window > 0 && window < share},
         {"a window beyond it", context > 1 && window > share}});
  }
  if (mix.scenario.model.kv_lora_rank) {
    traits.erase("shared heads");
    traits.erase("more context ranks than key heads");
  }
  if (const std::optional<int64_t> taps = mix.scenario.model.linear_conv_size;
      taps && mix.config.architecture().trainability.trains_all()) {
    traits["a convolution past the chunk before"] =
        context > 1 && *taps - 1 > mix.scenario.sequence_length / context / 2;
  }
  if (mix.scenario.model.experts == 0) return traits;
  traits.insert({{"experts over context ranks", expert > 1 && context > 1},
                 {"experts with replicas", expert > 1 && expert < context * data},
                 {"experts over tensor ranks", expert > 1 && tensor > 1},
                 {"experts in a pipeline", expert > 1 && pipeline > 1},
                 {"experts with sharded weights", expert > 1 && shards},
                 {"experts in shard groups", expert > 1 && is_hybrid}});
  return traits;
}

// `counts` are of the traits that the mixes have had.
void check_mixes_of_a_model(MixDrawer& drawer, int mixes, std::map<std::string, int>& counts,
                            bool only_new_traits = false) {
  const Scenario model = drawer.draw_model();
  const Mesh alone({}, 0, at::kCPU, nullptr);
  const NamedTensors frozen = Training(model.reference(), alone).frozen_weights();
  SavedRun run;
  NamedTensors saved;
  const auto is_new = [&](const auto& trait) { return trait.second && counts[trait.first] == 0; };
  int64_t step = 0;
  for (int i = 0; i < mixes && !testing::Test::HasFailure(); ++i) {
    const Mix mix = drawer.draw_mix(model);
    if (only_new_traits && std::ranges::none_of(traits_of(mix), is_new)) continue;
    ++step;
    SCOPED_TRACE(concat(mix.topology.world(), " ranks: ", json_text(config_json(mix.config))));
    for (const auto& [trait, has_it] : traits_of(mix)) counts[trait] += has_it ? 1 : 0;
    const Leg expected = run_leg(run, mix.scenario.reference(), {}, step, /*saves=*/false);
    const Leg actual = run_leg(run, mix.scenario, mix.topology, step, /*saves=*/true);
    EXPECT_TRUE(identical(actual.loaded, step == 1 ? expected.loaded : saved));
    EXPECT_TRUE(agree(actual.gradients, expected.gradients));
    EXPECT_TRUE(agree(actual.numbers, expected.numbers));
    if (!expected.buffers.empty()) {
      EXPECT_TRUE(identical(actual.buffers, expected.buffers));
    }
    const bool rounds_moments = model.options.optimizer.moments == MomentDtype::bf16;
    if (model.options.optimizer.name == OptimizerName::muon || rounds_moments) {
      const Leg alone_after = updated_alone(run, mix.scenario, step, actual.gradients);
      EXPECT_TRUE(agree(actual.weights, alone_after.weights));
      for (size_t k = 0; rounds_moments && k < actual.moments.size(); ++k)
        EXPECT_TRUE(identical(actual.moments.at(k), alone_after.moments.at(k)));
    }
    if (!frozen.empty()) {
      EXPECT_TRUE(identical(actual.frozen, frozen));
    }
    saved = actual.saved;
  }
}

bool lacks_a_trait(const std::map<std::string, int>& counts) {
  return std::ranges::any_of(counts, [](const auto& entry) { return entry.second == 0; });
}

// A short sweep, for scripts/test.
TEST(AFewLayouts, AgreeWithOneProcessAndEachResumesInTheNext) {
  for (const Family family : {Family("gpt2"), Family("llama"), Family("mixtral")}) {
    MixDrawer drawer(family);
    std::map<std::string, int> counts;
    check_mixes_of_a_model(drawer, /*mixes=*/3, counts);
  }
  MixDrawer drawer(Family("llama"), Tuning::qlora);
  std::map<std::string, int> counts;
  check_mixes_of_a_model(drawer, /*mixes=*/3, counts);
}

using Mixes = testing::TestWithParam<Family>;

TEST_P(Mixes, AgreeWithOneProcessAndEachResumesInTheNext) {
  MixDrawer drawer(GetParam());
  std::map<std::string, int> counts;
  for (int i = 0; i < (lacks_a_trait(counts) ? kModelsInTheLongForm : models_of_a_family()); ++i) {
    check_mixes_of_a_model(drawer, kMixesOfAModel, counts,
                           /*only_new_traits=*/i >= models_of_a_family());
  }
  for (const auto& [trait, count] : counts) EXPECT_GT(count, 0) << "no mix had " << trait;
}

INSTANTIATE_TEST_SUITE_P(Each, Mixes, all_families(), family_name);

TEST(MuonMixes, AgreeWithOneProcessAndEachResumesInTheNext) {
  std::map<std::string, int> counts;
  std::vector<MixDrawer> drawers;
  for (const Family family :
       {Family("gpt2"), Family("llama"), Family("mixtral"), Family("qwen3_moe"), Family("gpt_oss"),
        Family("olmo3"), Family("deepseek_v3"), Family("qwen3_5_moe_text")})
    drawers.push_back(MixDrawer(family).with_muon());
  drawers.push_back(MixDrawer(Family("qwen3_moe"), Tuning::lora).with_muon());
  for (int i = 0; i < models_of_a_family(); ++i) {
    for (MixDrawer& drawer : drawers) check_mixes_of_a_model(drawer, /*mixes=*/6, counts);
  }
  for (const char* trait :
       {"experts with replicas", "experts over tensor ranks", "experts with sharded weights"})
    EXPECT_GT(counts.at(trait), 0) << "no mix had " << trait;
}

TEST(Bf16MomentMixes, RoundAsOneProcessDoesAndEachResumesInTheNext) {
  std::map<std::string, int> counts;
  std::vector<MixDrawer> drawers{MixDrawer(Family("gpt2")).with_bf16_moments(),
                                 MixDrawer(Family("qwen3_moe")).with_bf16_moments(),
                                 MixDrawer(Family("llama")).with_muon().with_bf16_moments(),
                                 MixDrawer(Family("mixtral"), Tuning::lora).with_bf16_moments()};
  for (int i = 0; i < models_of_a_family(); ++i) {
    for (MixDrawer& drawer : drawers) check_mixes_of_a_model(drawer, /*mixes=*/5, counts);
  }
  for (const char* trait : {"offloaded shards", "shared heads", "experts over tensor ranks"})
    EXPECT_GT(counts.at(trait), 0) << "no mix had " << trait;
}

TEST(DpoMixes, AgreeWithOneProcessAndEachResumesInTheNext) {
  std::map<std::string, int> counts;
  std::vector<MixDrawer> drawers{MixDrawer(Family("llama"), Tuning::lora).with_dpo(),
                                 MixDrawer(Family("qwen3_moe"), Tuning::qlora).with_dpo()};
  for (const char* family : {"gpt2", "gemma2", "gpt_oss", "deepseek_v3", "qwen3_5_moe_text"})
    drawers.push_back(MixDrawer(Family(family)).with_dpo());
  const auto lacks_one = [&] {
    std::erase_if(
        counts, [](const auto& entry) { return entry.first.find("dropout") != std::string::npos; });
    return lacks_a_trait(counts);
  };
  for (int i = 0; i < (lacks_one() ? kModelsInTheLongForm : tuned_models()); ++i) {
    for (MixDrawer& drawer : drawers)
      check_mixes_of_a_model(drawer, /*mixes=*/5, counts, /*only_new_traits=*/i >= tuned_models());
  }
  for (const auto& [trait, count] : counts) EXPECT_GT(count, 0) << "no mix had " << trait;
}

using TunedMixes = testing::TestWithParam<Tuning>;

TEST_P(TunedMixes, AgreeWithOneProcessAndLeaveFrozenWeightsAlone) {
  std::map<std::string, int> counts;
  std::vector<MixDrawer> drawers;
  drawers.reserve(Family::all().size());
  for (const Family family : Family::all()) drawers.emplace_back(family, GetParam());
  for (int i = 0; i < (lacks_a_trait(counts) ? kModelsInTheLongForm : tuned_models()); ++i) {
    for (MixDrawer& drawer : drawers)
      check_mixes_of_a_model(drawer, /*mixes=*/3, counts, /*only_new_traits=*/i >= tuned_models());
  }
  for (const auto& [trait, count] : counts) EXPECT_GT(count, 0) << "no mix had " << trait;
}

INSTANTIATE_TEST_SUITE_P(Each, TunedMixes, all_tunings(), tuning_name);

}  // namespace
}  // namespace braid::test
