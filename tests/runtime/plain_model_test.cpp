#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adamw.h>

#include "runtime/model/specs.h"
#include "tests/support/ranks.h"
#include "tests/support/scenario.h"

namespace braid::test {
namespace {

// GPT-2, Llama and Mixtral as one would write them with autograd, sharing only the weights' names
// with Braid.
class PlainModel {
 public:
  PlainModel(const ModelConfig& config, const NamedTensors& weights)
      : config_(config), gpt2_(config.family == Family("gpt2")) {
    for (const auto& [name, tensor] : weights) weights_[name] = tensor.clone().requires_grad_();
  }

  const NamedTensors& weights() const { return weights_; }

  // The cross-entropy, with the balance loss in its gradient alone.
  at::Tensor loss(const Batch& batch) const {
    at::Tensor balance = at::zeros({});
    at::Tensor x = at::embedding(weights_.at("embedding.tokens"), batch.tokens);
    if (gpt2_) x = x + weights_.at("embedding.positions");
    for (int64_t i = 0; i < config_.layers; ++i) {
      const std::string block = "blocks." + std::to_string(i);
      x = x + attention(norm(x, block + ".attention.norm"), block + ".attention");
      const at::Tensor normed = norm(x, block + ".mlp.norm");
      if (config_.experts == 0) {
        x = x + mlp(normed, block + ".mlp");
        continue;
      }
      const at::Tensor odds = linear(normed, block + ".mlp.router").softmax(2);
      x = x + mixture(normed, odds, block + ".mlp.experts");
      balance = balance +
                imbalance(odds, batch.labels) * config_.balance_loss.value_or(0) / config_.layers;
    }
    const bool tied = config_.tie_embeddings.value_or(gpt2_);
    const at::Tensor logits =
        at::linear(norm(x, "head.norm"), weights_.at(tied ? "embedding.tokens" : "head.output"));
    return at::cross_entropy_loss(logits.flatten(0, 1), batch.labels.flatten(), {},
                                  at::Reduction::Mean, -1) +
           (balance - balance.detach());
  }

 private:
  at::Tensor norm(const at::Tensor& x, const std::string& name) const {
    const at::Tensor& weight = weights_.at(name + ".weight");
    if (!gpt2_)
      return x * (x.square().mean(-1, true) + config_.norm_eps.value_or(1e-6)).rsqrt() * weight;
    return at::layer_norm(x, {config_.hidden}, weight, weights_.at(name + ".bias"),
                          config_.norm_eps.value_or(1e-5));
  }

  at::Tensor linear(const at::Tensor& x, const std::string& name) const {
    return at::linear(x, weights_.at(name + ".weight"),
                      gpt2_ ? weights_.at(name + ".bias") : at::Tensor());
  }

  at::Tensor rope(const at::Tensor& x) const {
    if (gpt2_) return x;
    const int64_t size = x.size(-1);
    const at::Tensor rates =
        1 / at::pow(config_.rope_theta.value_or(10000), at::arange(0, size, 2) / size);
    const at::Tensor angles = at::outer(at::arange(x.size(2)), rates).repeat({1, 2});
    const auto halves = x.chunk(2, -1);
    return x * angles.cos() + at::cat({-halves[1], halves[0]}, -1) * angles.sin();
  }

  at::Tensor attention(const at::Tensor& x, const std::string& name) const {
    const int64_t keys = config_.kv_heads.value_or(config_.heads);
    const auto qkv = linear(x, name + ".qkv")
                         .unflatten(2, {config_.heads + 2 * keys, -1})
                         .transpose(1, 2)
                         .split_with_sizes({config_.heads, keys, keys}, 1);
    const at::Tensor mixed = at::scaled_dot_product_attention(
        rope(qkv[0]), rope(qkv[1]).repeat_interleave(config_.heads / keys, 1),
        qkv[2].repeat_interleave(config_.heads / keys, 1), {}, 0, /*is_causal=*/true);
    return linear(mixed.transpose(1, 2).flatten(2), name + ".output");
  }

  at::Tensor mlp(const at::Tensor& x, const std::string& name) const {
    const at::Tensor up = linear(x, name + ".up");
    return linear(gpt2_ ? at::gelu(up, "tanh") : at::silu(up.chunk(2, -1)[0]) * up.chunk(2, -1)[1],
                  name + ".down");
  }

  at::Tensor picked(const at::Tensor& odds) const {
    return at::one_hot(std::get<1>(odds.topk(config_.experts_per_token)), config_.experts).sum(-2);
  }

  // Every expert sees every token, and most count for nothing.
  at::Tensor mixture(const at::Tensor& x, const at::Tensor& odds, const std::string& name) const {
    const at::Tensor chosen = odds * picked(odds);
    const auto ups = weights_.at(name + ".up.weight").chunk(2 * config_.experts);
    const auto downs = weights_.at(name + ".down.weight").chunk(config_.experts);
    at::Tensor sum = at::zeros_like(x);
    for (int64_t i = 0; i < config_.experts; ++i) {
      const at::Tensor inner = at::silu(at::linear(x, ups[2 * i])) * at::linear(x, ups[2 * i + 1]);
      sum = sum + inner.matmul(downs[i]) * chosen.narrow(2, i, 1);
    }
    return sum / chosen.sum(2, true);
  }

  at::Tensor imbalance(const at::Tensor& odds, const at::Tensor& labels) const {
    at::Tensor sum = at::zeros({});
    for (int64_t i = 0; i < odds.size(0); ++i) {
      const at::Tensor live = odds[i].index_select(0, labels[i].ge(0).nonzero().flatten());
      if (live.size(0) > 0)
        sum = sum + live.size(0) * (picked(live).to(at::kFloat).mean(0) * live.mean(0)).sum();
    }
    return config_.experts * sum / labels.ge(0).sum();
  }

  ModelConfig config_;
  bool gpt2_;
  NamedTensors weights_;
};

Outcome train_plainly(const Scenario& scenario, const NamedTensors& first_weights) {
  const PlainModel model(scenario.model, first_weights);
  const OptimizerConfig& config = scenario.options.optimizer;
  std::vector<at::Tensor> all;
  std::vector<torch::optim::OptimizerParamGroup> groups;
  for (const auto& [name, weight] : model.weights()) {
    auto options = std::make_unique<torch::optim::AdamWOptions>(config.lr);
    options->betas({config.betas[0], config.betas[1]}).eps(config.eps);
    options->weight_decay(weight.dim() == 2 ? config.weight_decay : 0);
    groups.emplace_back(std::vector{weight}, std::move(options));
    all.push_back(weight);
  }
  torch::optim::AdamW optimizer(groups);
  Outcome outcome{
      first_weights, {}, model.weights(), at::zeros({scenario.steps}), at::zeros({scenario.steps})};
  for (int64_t step = 1; step <= scenario.steps; ++step) {
    optimizer.zero_grad();
    const at::Tensor loss = model.loss(scenario.batch(step));
    loss.backward();
    for (const auto& [name, weight] : model.weights()) {
      outcome.first_gradients.try_emplace(name, weight.grad().clone());
    }
    outcome.losses[step - 1] = loss.detach();
    outcome.norms[step - 1] = torch::nn::utils::clip_grad_norm_(all, config.clip_grad_norm);
    optimizer.step();
  }
  return outcome;
}

void expect_plain_agreement(Scenario scenario) {
  scenario.model.dropout = 0;
  scenario.steps = 5;
  for (const bool fused : {false, true}) {
    scenario.fused = fused;
    const Outcome braid = train(scenario);
    ASSERT_GT(braid.norms.min().item<double>(), scenario.options.optimizer.clip_grad_norm);
    expect_agreement(braid, train_plainly(scenario, braid.first_weights));
  }
}

TEST(PlainModel, AgreesWithOneProcess) {
  for (const Family family : {Family("gpt2"), Family("llama")}) {
    for (const bool tied : {true, false}) {
      Scenario scenario(family);
      scenario.model.tie_embeddings = tied;
      expect_plain_agreement(scenario);
    }
  }
}

TEST(PlainModel, AgreesOnMoEAndItsBalanceLoss) {
  Scenario scenario(Family("mixtral"));
  scenario.model.norm_eps = 1e-5;
  scenario.model.rope_theta = 1e4;
  expect_plain_agreement(scenario);
  scenario.global_batch = 4;
  scenario.live_labels = {8, 0, 3, 6};
  scenario.model.experts_per_token = 3;
  expect_plain_agreement(scenario);
}

TEST(PlainModel, AgreesOnUnusualShapes) {
  Scenario scenario;
  scenario.model = {.layers = 1,
                    .hidden = 19,
                    .heads = 3,
                    .vocab = 130,
                    .init_std = 0.2,
                    .kv_heads = 1,
                    .head_dim = 10,
                    .ffn = 23,
                    .norm_eps = 1e-2,
                    .rope_theta = 50};
  scenario.options.optimizer.clip_grad_norm = 0.1;
  scenario.sequence_length = 300;  // the head takes more than one chunk
  scenario.micro_batch = scenario.global_batch = 4;
  expect_plain_agreement(scenario);
}

TEST(PlainModel, EvaluationHasNoDropout) {
  const Scenario scenario;
  run_threads({2, 2, 2}, [&](const Mesh& mesh) {
    Training training(scenario, mesh);
    const auto expected =
        PlainModel(scenario.model, training.weights()).loss(scenario.batch(1)).item<double>();
    EXPECT_NEAR(training.evaluate(1), expected, 1e-5 * expected);
    EXPECT_GT(std::abs(training.step(1).loss.item<double>() - expected), 1e-4 * expected);
  });
}

TEST(Specs, CountGpt2SmallAsPublished) {
  const Architecture model{
      {.family = Family("gpt2"), .layers = 12, .hidden = 768, .heads = 12, .vocab = 50257}, 1024};
  EXPECT_EQ(parameter_count(model), 124'439'808);
  EXPECT_EQ(flops_per_token(layer_specs(model, {})), 798'031'872);
}

}  // namespace
}  // namespace braid::test
