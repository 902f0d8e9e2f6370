#include <ATen/Context.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/silu_backward.h>

#include <iostream>

#include "runtime/model/norm.h"
#include "runtime/model/transformer.h"
#include "runtime/plan/predict.h"
#include "tests/support/fake_transport.h"
#include "tests/support/live_bytes.h"
#include "tests/support/mixes.h"
#include "utils/autograd.h"

// The planner's memory and bytes, against those of the real Engine.
namespace braid::test {
namespace {

// With ring algorithms. Written independently of the planner's Network.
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
    return fake_.start(operation);
  }

 private:
  Group group_;
  BytesByAxis& sent_;
  FakeTransport fake_;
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
  const WithoutOneDnn plain_gemms;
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

Prediction predict_with(const Mix& mix, const CostModel::LayerSpecs& specs) {
  const Hardware cpu = load_hardware("cpu");
  CostModel cost_model(mix.config, cpu, mix.topology.world(), specs);
  return predict(cost_model, ParallelLayout::of(mix.config));
}

// Returns the largest error in a stage's memory.
double check_stages(const Mix& mix, bool checks_memory = true,
                    const CostModel::LayerSpecs& specs = layer_specs) {
  SCOPED_TRACE(concat(mix.topology.world(), " ranks: ", json_text(config_json(mix.config))));
  const Prediction prediction = predict_with(mix, specs);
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

// The sweep's models are mostly weights, so each is also taken longer and wider, where the
// activations are most of the memory.
void check_drawn_mixes(MixDrawer drawer, int models, int mixes) {
  double worst = 0;
  for (int i = 0; i < models; ++i) {
    Scenario model = drawer.draw_model();
    for (int j = 0; j < mixes; ++j) {
      if (j == mixes / 2) {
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

using PlanOfMixes = testing::TestWithParam<Family>;

TEST_P(PlanOfMixes, HasTheEnginesMemoryAndBytes) {
  check_drawn_mixes(MixDrawer(GetParam()), models_of_a_family(), kMixesOfAModel);
}

INSTANTIATE_TEST_SUITE_P(Each, PlanOfMixes, all_families(), family_name);

using PlanOfTunedMixes = testing::TestWithParam<Tuning>;

TEST_P(PlanOfTunedMixes, HasTheEnginesMemoryAndBytes) {
  for (const Family family : Family::all())
    check_drawn_mixes(MixDrawer(family, GetParam()), tuned_models(), /*mixes=*/4);
}

INSTANTIATE_TEST_SUITE_P(Each, PlanOfTunedMixes, all_tunings(), tuning_name);

Mix plain_mix(const Scenario& scenario, Topology topology) {
  Config config{
      .model = scenario.model,
      .data = {.sequence_length = scenario.sequence_length},
      .train = {.global_batch = scenario.global_batch, .micro_batch = scenario.micro_batch},
      .optimizer = scenario.options.optimizer,
      .parallel = scenario.options.parallel,
      .islands = scenario.islands};
  config.parallel.tensor = topology.tensor;
  config.parallel.pipeline = topology.pipeline;
  config.parallel.context = topology.context;
  config.parallel.expert = topology.expert;
  config.islands.count = topology.islands;
  if (topology.shard_group > 0) config.optimizer.shard_group = topology.shard_group;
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

TEST(PlanFidelity, HasMuonsStateAndItsIteration) {
  Scenario scenario;
  scenario.model = {.layers = 4, .hidden = 64, .heads = 4, .vocab = 256, .ffn = 176};
  scenario.options.optimizer.name = OptimizerName::muon;
  for (const int64_t length : {8, 256}) {  // the update's peak, and the activations'
    scenario.sequence_length = length;
    check_stages(plain_mix(scenario, {}));
  }
}

TEST(PlanFidelity, HasPairsAtTheirLongest) {
  Scenario scenario;
  scenario.model = {.layers = 2, .hidden = 64, .heads = 4, .vocab = 2048, .ffn = 176};
  scenario.sequence_length = 320;  // so that there are two chunks of logits
  scenario.global_batch = 4;
  scenario.isolates_documents = true;
  scenario.loss.kind = LossKind::dpo;
  scenario.pairs = std::make_shared<PreferencePairs>(4, 2048, 320, /*shortest=*/321);
  for (const Topology topology : {Topology{}, Topology{2, 2, 1}, Topology{.context = 2}}) {
    Mix mix = plain_mix(scenario, topology);
    mix.config.train.loss = scenario.loss;
    mix.config.data.isolate_documents = true;
    check_stages(mix);
  }
}

TEST(PlanFidelity, HasBf16Moments) {
  Scenario scenario;
  scenario.model = {.layers = 4, .hidden = 64, .heads = 4, .vocab = 256, .ffn = 176};
  scenario.options.optimizer.moments = MomentDtype::bf16;
  Mix mix = plain_mix(scenario, {});
  mix.config.optimizer.moments = MomentDtype::bf16;
  EXPECT_LT(check_stages(mix), 0.02);
}

// Llama 3 8B at 2,048 tokens, with a sixteenth of each width and an eighth of the layers.
TEST(PlanFidelity, HasAFineTuneOnOneRank) {
  Scenario scenario;
  scenario.model = {
      .layers = 4, .hidden = 256, .heads = 4, .vocab = 8016, .kv_heads = 1, .ffn = 896};
  scenario.sequence_length = 128;
  scenario.global_batch = scenario.micro_batch = 1;
  scenario.options.dtype = at::kBFloat16;
  for (const LoraBase base : {LoraBase::full, LoraBase::nf4}) {
    for (const Recompute recompute : {Recompute::none, Recompute::selective, Recompute::full}) {
      scenario.model.tuning.lora = {.rank = 2, .base = base};
      scenario.options.recompute = recompute;
      Mix mix = plain_mix(scenario, {});
      mix.config.train.precision = Precision::bf16;
      mix.config.train.recompute = recompute;
      EXPECT_LT(check_stages(mix), 0.02);
    }
  }
}

TEST(PlanFidelity, HasTheIslandsOuterState) {
  Scenario scenario;
  for (const Compression compression : {Compression::none, Compression::uniform8}) {
    scenario.islands.compression = compression;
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

TEST(PlanFidelity, HasLatentAttentionAndDeltaNetOnLongSamples) {
  for (const char* family : {"deepseek_v3", "qwen3_5_moe_text"}) {
    Scenario scenario{Family(family)};
    scenario.model.head_dim = 32;
    scenario.sequence_length = 512;
    scenario.global_batch = scenario.micro_batch = 1;
    for (const Recompute recompute : {Recompute::none, Recompute::full}) {
      scenario.options.recompute = recompute;
      for (const int context : {1, 4}) {
        Mix mix = plain_mix(scenario, {.context = context});
        mix.config.train.recompute = recompute;
        check_stages(mix);
      }
    }
  }
}

TEST(PlanFidelity, HasWindowsShorterAndLongerThanAContextRanksShare) {
  for (const char* family : {"gemma3_text", "olmo3", "gpt_oss"}) {
    Scenario scenario{Family(family)};
    scenario.model.head_dim = 16;
    scenario.sequence_length = 512;
    scenario.global_batch = scenario.micro_batch = 1;
    for (const int64_t window : {20, 300}) {
      scenario.model.sliding_window = window;
      for (const int context : {1, 4}) check_stages(plain_mix(scenario, {.context = context}));
    }
  }
}

TEST(PlanFidelity, HasTheLogitsOfOneChunk) {
  Scenario scenario;
  scenario.model.vocab = 4000;
  scenario.sequence_length = 250;
  scenario.global_batch = scenario.micro_batch = 10;
  for (const int tensor : {1, 2}) check_stages(plain_mix(scenario, {.tensor = tensor}));
}

// The planner extrapolates these from shorter ones.
TEST(PlanFidelity, HoldsForLongSteps) {
  Scenario scenario;
  scenario.micro_batch = 1;
  scenario.global_batch = 61;
  scenario.model.layers = 6;
  for (const auto schedule : {PipelineSchedule::gpipe, PipelineSchedule::zero_bubble}) {
    scenario.options.parallel = {.schedule = schedule, .chunks = 2};
    scenario.options.optimizer.shard_weights = false;
    check_stages(plain_mix(scenario, {.pipeline = 3}));
    scenario.options.optimizer.shard_weights = true;
    check_stages(plain_mix(scenario, {.pipeline = 3, .context = 2}));
  }
}

// With experts, the four axes of hybrid sharding may all differ, or share communicators.
TEST(PlanFidelity, HasHybridSharding) {
  Scenario scenario(Family("mixtral"));
  scenario.model.experts_per_token = scenario.model.experts;
  scenario.global_batch = 24;
  scenario.micro_batch = 1;
  for (const Topology topology : {Topology{.data = 6, .shard_group = 3},
                                  {.data = 8, .expert = 2, .shard_group = 4},
                                  {.data = 4, .expert = 2, .shard_group = 2},
                                  {.data = 12, .expert = 2, .shard_group = 3},
                                  {.tensor = 4, .data = 4, .shard_group = 2}}) {
    scenario.options.parallel.sequence = topology.tensor > 1;
    for (const bool shards_weights : {false, true}) {
      scenario.options.optimizer.shard_weights = shards_weights;
      scenario.options.parallel.reduce_dtype = ReduceDtype::fp32;
      check_stages(plain_mix(scenario, topology));
      scenario.options.parallel.reduce_dtype = ReduceDtype::bf16;
      check_stages(plain_mix(scenario, topology));
    }
  }
}

TEST(PlanFidelity, HasShardedWeightsInEverySchedule) {
  using enum PipelineSchedule;
  Scenario scenario;
  scenario.model.layers = 10;
  scenario.global_batch = 16;
  scenario.micro_batch = 1;
  scenario.options.optimizer.shard_weights = true;
  for (const auto& [schedule, chunks] :
       {std::pair{gpipe, 1}, {one_forward_one_backward, 1}, {interleaved, 5}, {zero_bubble, 2}}) {
    for (const bool is_tied : {false, true}) {
      scenario.options.parallel = {.schedule = schedule, .chunks = chunks};
      scenario.model.tie_embeddings = is_tied;
      check_stages(plain_mix(scenario, {.pipeline = 2, .data = 4, .shard_group = is_tied ? 2 : 0}));
    }
  }
}

// The first stage has only the embedding, and perhaps empty chunks.
TEST(PlanFidelity, HasTheMessagesOfAStageThatHoldsLittleElse) {
  Scenario scenario;
  scenario.model.layers = 1;
  scenario.model.dropout = 0;
  scenario.sequence_length = 192;
  scenario.global_batch = scenario.micro_batch = 1;
  for (const bool overlap : {false, true}) {
    for (const BlockCounts& blocks : {BlockCounts{0, 1}, {0, 0, 0, 1}}) {
      scenario.options.parallel = {.schedule = PipelineSchedule::gpipe,
                                   .chunks = std::ssize(blocks) / 2,
                                   .overlap = overlap,
                                   .partition = blocks};
      check_stages(plain_mix(scenario, {.pipeline = 2}));
    }
  }
}

// More layers add to what is saved for backward, and not to the temporaries of the running one.
TEST(PlanFidelity, CallsActivationsWhatMoreLayersSave) {
  Scenario scenario;
  scenario.sequence_length = 256;
  const auto with_layers = [&](int64_t layers) {
    scenario.model.layers = layers;
    const RankMemory memory = predict_with(plain_mix(scenario, {}), layer_specs).peak_memory();
    const int64_t state = memory.weights + memory.gradients + memory.optimizer;
    return std::pair{memory, measure(scenario, {}, 0).peak - state};
  };
  const auto [few, measured_few] = with_layers(2);
  const auto [many, measured_many] = with_layers(6);
  EXPECT_EQ(many.workspace, few.workspace);
  EXPECT_NEAR(double(many.activations - few.activations) / double(measured_many - measured_few), 1,
              0.01);
}

// A layer that the planner has never heard of: a norm, a replicated low-rank projection, and a
// SwiGLU from plain LibTorch operations, with a linear layer each for the gates and the values.
class LowRankMlp final : public Layer {
 public:
  static LayerSpec spec(const std::string& name, const Architecture& model, Share tensor) {
    const int64_t rank = model.hidden / 4;
    std::vector<Placement> parameters{
        Placement::replicated(name + ".norm", {model.hidden}, {.mean = 1}),
        Placement::replicated(name + ".reduce", {rank, model.hidden}, {0, 0.1}),
        column_linear_spec(name + ".gate", rank, {model.ffn}, 0.1, false, tensor).weight,
        column_linear_spec(name + ".up", rank, {model.ffn}, 0.1, false, tensor).weight,
        row_linear_spec(name + ".down", model.ffn, model.hidden, 0.1, false, tensor).weight};
    parameters[0].sequence_parallel = parameters[1].sequence_parallel = true;
    return {name, {model.sequence_length, model.hidden}, 0, parameters};
  }

  LowRankMlp(const Architecture& model, const std::vector<Placement>& parameters,
             const LayerContext& context)
      : context_(context),
        norm_(AffineSpec{parameters[0]}, model, context),
        reduce_({parameters[1]}, context),
        gate_({parameters[2]}, context),
        up_({parameters[3]}, context),
        down_({parameters[4]}, context) {}

  at::Tensor forward(const at::Tensor& input, const Batch& /*batch*/) override {
    Saved saved = forward_up(input.variable_data());
    const at::Tensor output = down_.add_forward(saved.activated, saved.norm.input, {});
    if (context_.recompute == Recompute::full) saved = {{saved.norm.input}};
    return attach_backward(input, output,
                           [this, kept = std::move(saved)](const at::Tensor& gradient) mutable {
                             if (context_.recompute == Recompute::full)
                               kept = forward_up(kept.norm.input);
                             return backward(gradient.contiguous(), std::exchange(kept, {}));
                           });
  }

 private:
  struct Saved {
    Norm::Saved norm;
    at::Tensor normalised, reduced, gates, values, activated;
  };

  Saved forward_up(const at::Tensor& input) const {
    Saved saved;
    saved.normalised = norm_.forward(input, saved.norm);
    saved.reduced =
        linear_forward(context_.kernels, saved.normalised, reduce_.weight(Pass::forward));
    saved.gates = gate_.forward(saved.reduced);
    saved.values = up_.forward(saved.reduced);
    saved.activated = at::silu(saved.gates).mul_(saved.values);
    return saved;
  }

  at::Tensor backward(const at::Tensor& output_gradient, Saved saved) const {
    at::Tensor gradient = down_.backward(output_gradient, std::exchange(saved.activated, {}));
    at::silu_backward_out(saved.values, saved.values.mul_(gradient), saved.gates);
    gradient.mul_(at::silu_(saved.gates));
    gradient = up_.backward(gradient, saved.reduced);
    gradient.add_(gate_.backward(saved.values, saved.reduced));
    const auto wgrad = [this, gradient, input = saved.normalised] {
      reduce_.accumulate_wgrad(gradient, input);
    };
    WgradStore& store = context_.parameters.wgrad_store();
    store.defers() ? store.add(wgrad) : wgrad();
    return norm_.backward(linear_dgrad(context_.kernels, gradient, reduce_.weight(Pass::backward)),
                          output_gradient, saved.norm);
  }

  LayerContext context_;
  Norm norm_;
  LocalLinear reduce_;
  ColumnParallelLinear gate_;
  ColumnParallelLinear up_;
  RowParallelLinear down_;
};

TEST(PlanFidelity, HasANewLayerFromItsSpecAlone) {
  const auto specs = [](const Architecture& model, Share tensor, Share expert) {
    std::vector<LayerSpec> layers = layer_specs(model, tensor, expert);
    for (int64_t i = 1; i <= model.layers; ++i)
      layers[i] = LowRankMlp::spec(layers[i].name, model, tensor);
    return layers;
  };
  Scenario scenario;
  scenario.model.layers = 4;
  scenario.model.ffn = 96;
  scenario.model.dropout = 0;
  scenario.sequence_length = 256;  // so that activations are most of the memory
  scenario.options.parallel.partition = StagePartition::uniform;
  scenario.layers = [&](const Mesh& mesh) {
    const Architecture model(scenario.model, scenario.sequence_length);
    std::vector<LayerDefinition> layers = define_transformer(model, mesh);
    const std::vector<LayerSpec> own = specs(model, mesh.tensor().share(), {});
    for (int64_t i = 1; i <= model.layers; ++i) {
      layers[i] = {own[i], [model, parameters = own[i].parameters](const LayerContext& context) {
                     return std::make_unique<LowRankMlp>(model, parameters, context);
                   }};
    }
    return layers;
  };
  using enum PipelineSchedule;
  double worst = 0;
  for (const auto& [topology, sequence, schedule] :
       {std::tuple{Topology{}, false, one_forward_one_backward},
        {{.tensor = 2}, false, one_forward_one_backward},
        {{.tensor = 4, .data = 2}, true, one_forward_one_backward},
        {{.tensor = 2, .pipeline = 2}, false, gpipe},
        {{.tensor = 2, .pipeline = 2}, true, zero_bubble}}) {
    for (const Recompute recompute : {Recompute::none, Recompute::full}) {
      scenario.options.parallel.sequence = sequence;
      scenario.options.parallel.schedule = schedule;
      scenario.options.recompute = recompute;
      Mix mix = plain_mix(scenario, topology);
      mix.config.train.recompute = recompute;
      worst = std::max(worst, check_stages(mix, /*checks_memory=*/true, specs));
    }
  }
  std::cout << "the largest error in memory: " << fixed(100 * worst, 1) << "%\n";
}

// Under another name, a branch gets the generic model in place of its exact one. Expects that it
// then gets the bytes sent wrong, and returns its error in memory.
double check_generic_model_misses(const Mix& mix, const std::string& name) {
  SCOPED_TRACE(name);
  check_stages(mix);
  const StagePrediction generic =
      predict_with(mix, [&](const Architecture& model, Share tensor, Share expert) {
        std::vector<LayerSpec> layers = layer_specs(model, tensor, expert);
        for (LayerSpec& layer : layers) {
          if (layer.name == name) layer.name += "2";
          for (Placement& parameter : layer.parameters) {
            if (parameter.name.ends_with(name)) parameter.name += "2";
          }
        }
        return layers;
      }).stages.front();
  const Measured measured = measure(mix.scenario, mix.topology, 0);
  const double error =
      static_cast<double>(generic.memory.total()) / static_cast<double>(measured.peak) - 1;
  std::cout << name << ": the generic model's memory is off by " << fixed(100 * error, 1) << "%\n";
  EXPECT_NE(generic.sent.all, measured.sent.all);
  return error;
}

TEST(PlanFidelity, NeedsTheExactAttentionForRingAttentionAndSharedKvHeads) {
  Scenario scenario(Family("qwen3"));
  scenario.model.kv_heads = 1;
  scenario.sequence_length = 256;
  Mix mix = plain_mix(scenario, {.tensor = 2, .context = 2});
  check_generic_model_misses(mix, "qkv.weight");
}

TEST(PlanFidelity, NeedsTheExactMoEForDispatch) {
  Scenario scenario(Family("mixtral"));
  scenario.model.experts_per_token = scenario.model.experts;
  scenario.sequence_length = 256;
  Mix mix = plain_mix(scenario, {.data = 2, .expert = 2});
  EXPECT_LT(check_generic_model_misses(mix, "router.weight"), -0.1);
}

TEST(PlanFidelity, NeedsTheExactLossForChunkedLogits) {
  Scenario scenario;
  scenario.model.vocab = 4000;
  scenario.sequence_length = 250;
  scenario.global_batch = scenario.micro_batch = 10;
  EXPECT_GT(check_generic_model_misses(plain_mix(scenario, {.tensor = 2}), "head"), 0.1);
}

}  // namespace
}  // namespace braid::test
