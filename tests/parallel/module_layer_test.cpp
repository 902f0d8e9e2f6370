#include "parallel/pipeline/module_layer.h"

#include <ATen/ops/dropout.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>

#include "runtime/model/transformer.h"
#include "tests/support/cpu_recorder.h"
#include "tests/support/errors.h"
#include "tests/support/ranks.h"
#include "tests/support/scenario.h"
#include "tests/support/storage_watch.h"

namespace braid::test {
namespace {

constexpr int64_t kModuleWidth = 16;
constexpr int64_t kModuleVocabulary = 37;

// Registers its parts in another order than it uses them, never uses one, and freezes another.
struct Mixer : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) {
    return second(first(x.relu_()).tanh() * frozen).add(x).index_select(-1, order);
  }

  torch::nn::Linear second =
      register_module("second", torch::nn::Linear(kModuleWidth, kModuleWidth));
  at::Tensor unused = register_parameter("unused", at::ones({5}));
  torch::nn::Linear first = register_module("first", torch::nn::Linear(kModuleWidth, kModuleWidth));
  at::Tensor frozen = register_parameter("frozen", at::full({kModuleWidth}, 0.5), false);
  at::Tensor order = register_buffer("order", at::arange(kModuleWidth).flip(0));
};

at::Tensor mean_loss(const at::Tensor& logits, const Batch& batch) {
  return at::cross_entropy_loss(logits.flatten(0, 1).to(at::kFloat), batch.labels.flatten(), {},
                                at::Reduction::Sum) /
         batch.token_count;
}

// A user's model of four modules. `seed` picks its first weights.
struct UserModel {
  explicit UserModel(uint64_t seed) {
    const c10::NoGradGuard no_gradients;
    for (const auto& [name, tensor] : trained()) tensor.copy_(noise(tensor.sizes(), ++seed) * 0.3);
  }

  std::map<std::string, std::shared_ptr<torch::nn::Module>> modules() const {
    return {{"lookup", lookup.ptr()}, {"lower", lower}, {"upper", upper}, {"head", head.ptr()}};
  }

  NamedTensors trained() const {
    NamedTensors tensors;
    for (const auto& [name, module] : modules()) {
      for (const auto& entry : module->named_parameters()) {
        if (entry.value().requires_grad()) tensors[name + "." + entry.key()] = entry.value();
      }
    }
    return tensors;
  }

  LayerDefinition layer(const std::string& name, const LayerFunction& function) const {
    LayerSpec spec{name, {8, kModuleWidth}, 1};
    for (const auto& [key, tensor] : trained()) {
      if (key.starts_with(name))
        spec.parameters.push_back(Placement::replicated(key, tensor.sizes().vec(), {}));
    }
    return {spec, [=, module = modules().at(name)](const LayerContext& context) {
              return make_module_layer(name, module, function, context);
            }};
  }

  std::vector<LayerDefinition> layers() const {
    return {layer("lookup", [m = lookup.ptr()](
                                auto&, const Batch& batch) { return m->forward(batch.tokens); }),
            layer("lower", [m = lower](const at::Tensor& x, auto&) { return m->forward(x); }),
            layer("upper", [m = upper](const at::Tensor& x, auto&) { return m->forward(x); }),
            layer("head", [m = head.ptr()](const at::Tensor& x, const Batch& batch) {
              return mean_loss(m->forward(x), batch);
            })};
  }

  torch::nn::Embedding lookup{kModuleVocabulary, kModuleWidth};
  std::shared_ptr<Mixer> lower = std::make_shared<Mixer>();
  std::shared_ptr<Mixer> upper = std::make_shared<Mixer>();
  torch::nn::Linear head{kModuleWidth, kModuleVocabulary};
};

// Only the first data and tensor rank has the weights of seed 0. The others must be given them.
Scenario user_scenario() {
  Scenario scenario;
  scenario.steps = 5;
  scenario.options.parallel.bucket_mib = 0;
  scenario.layers = [](const Mesh& mesh) {
    return UserModel(uint64_t{100} * (mesh.data().rank() + mesh.tensor().rank())).layers();
  };
  return scenario;
}

TEST(ModuleLayer, GivesPlainAutogradsGradients) {
  const Scenario scenario = user_scenario();
  UserModel model(0);
  const Batch batch = scenario.batch(1);
  mean_loss(model.head(model.upper->forward(model.lower->forward(model.lookup(batch.tokens)))),
            batch)
      .backward();
  NamedTensors expected = model.trained();
  for (auto& [name, tensor] : expected) {
    EXPECT_EQ(tensor.grad().defined(), !name.ends_with("unused"));
    tensor = tensor.grad().defined() ? tensor.grad() : at::zeros_like(tensor);
  }
  EXPECT_TRUE(agree(train(scenario, {.pipeline = 2, .data = 2}).first_gradients, expected));
}

TEST(ModuleLayer, TrainsAsOneProcessDoesInAnyLayout) {
  const Scenario scenario = user_scenario();
  const Outcome expected = train(scenario.reference());
  for (const Topology topology : {Topology{.pipeline = 2, .data = 2}, Topology{2, 4, 1}}) {
    expect_agreement(train(scenario, topology), expected);
  }
}

TEST(ModuleLayer, TakesEverySchedule) {
  Scenario scenario = user_scenario();
  const Outcome expected = train(scenario.reference());
  for (const auto schedule : {PipelineSchedule::interleaved, PipelineSchedule::zero_bubble}) {
    scenario.options.parallel = {.schedule = schedule, .chunks = 2};
    expect_agreement(train(scenario, {.pipeline = 3, .data = 2}), expected);
  }
}

// The same model, with dropout after each mixer.
Scenario dropout_scenario() {
  Scenario scenario = user_scenario();
  scenario.layers = [](const Mesh&) {
    const UserModel model(0);
    const auto dropping = [](const std::shared_ptr<Mixer>& mixer) {
      return [mixer](const at::Tensor& x, auto&) {
        return at::dropout(mixer->forward(x), 0.5, mixer->is_training());
      };
    };
    std::vector<LayerDefinition> layers = model.layers();
    layers[1] = model.layer("lower", dropping(model.lower));
    layers[2] = model.layer("upper", dropping(model.upper));
    return layers;
  };
  return scenario;
}

TEST(ModuleLayer, DropsAlikeInAnyLayoutAndScheduleThoughThreadsShareTheGenerator) {
  Scenario scenario = dropout_scenario();
  const Outcome expected = train(scenario);
  EXPECT_FALSE(agree(expected.losses, train(user_scenario()).losses));
  expect_agreement(train(scenario, {.tensor = 2, .pipeline = 2, .data = 2}), expected);
  scenario.options.recompute = Recompute::full;
  for (const auto schedule : {PipelineSchedule::interleaved, PipelineSchedule::zero_bubble}) {
    scenario.options.parallel = {.schedule = schedule, .chunks = 2};
    expect_agreement(train(scenario, {.pipeline = 2, .data = 3}), expected);
  }
}

TEST(ModuleLayer, StepsAreReplayedUnlessAModuleDraws) {
  for (const bool draws : {false, true}) {
    Scenario scenario = draws ? dropout_scenario() : user_scenario();
    scenario.is_recordable = true;
    scenario.options.recorder = cpu_recorder;
    run_threads({}, [&](const Mesh& mesh) {
      Training training(scenario, mesh);
      for (int64_t step = 1; step <= 3; ++step) training.step(step);
      EXPECT_EQ(training.engine().replayed_steps(), draws ? 0 : 2);
    });
  }
}

TEST(ModuleLayer, RefusesSequenceParallelismAndFsdp) {
  Scenario scenario = user_scenario();
  scenario.options.parallel.sequence = true;
  EXPECT_THAT([&] { train(scenario, {.tensor = 2}); },
              fails_saying<std::runtime_error>("module 'lookup'", "parallel.sequence"));
  scenario.options.optimizer.shard_weights = true;
  EXPECT_THAT([&] { train(scenario, {.data = 2}); },
              fails_saying<std::runtime_error>("lookup.weight", "cannot be sharded"));
}

TEST(ModuleLayer, EvaluatesAndTrainsInBf16) {
  Scenario scenario = user_scenario();
  scenario.options.dtype = at::kBFloat16;
  run_threads({.pipeline = 2}, [&](const Mesh& mesh) {
    Training training(scenario, mesh);
    const double before = training.evaluate(1);
    for (int i = 0; i < 5; ++i) training.step(1);
    EXPECT_LT(training.evaluate(1), before);
  });
}

TEST(ModuleLayer, AShapeUnlikeTheSpecsIsNamed) {
  Scenario scenario = user_scenario();
  scenario.layers = [](const Mesh&) {
    std::vector<LayerDefinition> layers = UserModel(0).layers();
    layers[1].spec.output_shape = {8, 2 * kModuleWidth};
    return layers;
  };
  EXPECT_THAT([&] { train(scenario, {.pipeline = 2}); },
              fails_saying<std::runtime_error>("layer 'lower' must return", "[2, 8, 32]"));
}

// Notes each output of a layer, and how many of the earlier ones still had memory at that moment.
class Watched final : public Layer {
 public:
  Watched(std::unique_ptr<Layer> layer, std::vector<int64_t>& alive)
      : layer_(std::move(layer)), alive_(alive) {}

  at::Tensor forward(const at::Tensor& input, const Batch& batch) override {
    alive_.push_back(std::ranges::count_if(outputs_, &StorageWatch::is_alive));
    const at::Tensor output = layer_->forward(input, batch);
    outputs_.emplace_back(output);
    return output.view(output.sizes());  // a view, which must not keep its base
  }

 private:
  std::unique_ptr<Layer> layer_;
  std::vector<StorageWatch> outputs_;
  std::vector<int64_t>& alive_;
};

TEST(Executor, FreesAnActivationOnceItIsSent) {
  for (const auto& [users_model, overlap] :
       {std::pair{true, false}, {false, false}, {true, true}, {false, true}}) {
    Scenario scenario = user_scenario();
    scenario.steps = 1;
    // All six are in flight at once.
    scenario.options.parallel = {.schedule = PipelineSchedule::gpipe,
                                 .overlap = overlap,
                                 .partition = StagePartition::uniform};
    scenario.model.layers = 2;
    std::vector<int64_t> alive;
    scenario.layers = [&](const Mesh& mesh) {
      std::vector<LayerDefinition> layers =
          users_model ? UserModel(0).layers() : define_transformer({scenario.model, 8}, mesh);
      layers[1].build = [&alive, build = layers[1].build](const LayerContext& context) {
        return std::make_unique<Watched>(build(context), alive);
      };
      return layers;
    };
    train(scenario, {.pipeline = 2});
    std::vector<int64_t> expected(6, overlap ? 1 : 0);  // the one that travels meanwhile
    expected.front() = 0;
    EXPECT_EQ(alive, expected);
  }
}

}  // namespace
}  // namespace braid::test
