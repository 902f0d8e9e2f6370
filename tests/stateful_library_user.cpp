// Trains modules that have buffers, a frozen parameter and dropout, and prints their losses and
// draws. The third step is not finite.
//
//   stateful_library_user FOLDER STEPS STAGES TENSOR_RANKS

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/rand.h>
#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>

#include <cmath>
#include <iomanip>
#include <iostream>

#include "braid/checkpoints.h"
#include "braid/modules.h"
#include "utils/text.h"

namespace {

constexpr int64_t kWidth = 4;
constexpr int64_t kBatch = 16;
constexpr int64_t kMicroBatch = 4;
constexpr int64_t kNonFiniteStep = 3;

// In one write, since all ranks share the output.
void say(const char* what, double value) {
  std::cout << braid::concat(what, ' ', std::setprecision(17), value, '\n') << std::flush;
}

struct Normalize : torch::nn::Module {
  explicit Normalize(double first_scale)
      : scale(register_parameter("scale", at::full({kWidth}, first_scale), false)) {}

  at::Tensor forward(const at::Tensor& /*input*/, const braid::Batch& batch) {
    if (is_training()) tally.set_data(at::ones({tally.numel() + 1}, tally.options()));
    return norm(batch.tokens) * scale;
  }

  at::Tensor scale;
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(kWidth));
  at::Tensor tally = register_buffer("tally", at::ones({0}, at::kBool));  // grows with each pass
  at::Tensor turns = register_buffer("turns", at::ones({2, 3}, at::kComplexFloat).t());
  at::Tensor graph = register_buffer("graph", at::ones({2, 2}).to_sparse());
};

struct Drop : torch::nn::Module {
  at::Tensor forward(const at::Tensor& input, const braid::Batch& /*batch*/) {
    if (is_training()) say("draw", at::rand({}, at::kDouble).item<double>());
    return input + dropout(linear(input).tanh());
  }
  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(kWidth, kWidth));
  torch::nn::Dropout dropout = register_module("dropout", torch::nn::Dropout(0.5));
};

struct Loss : torch::nn::Module {
  at::Tensor forward(const at::Tensor& input, const braid::Batch& batch) {
    return (linear(input) - batch.labels).square().sum() / batch.token_count;
  }
  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(kWidth, 1));
};

std::vector<braid::Batch> batches_of(const braid::Rank& rank, int64_t step) {
  const at::Tensor waves = at::arange(kBatch * kWidth).add(step).square().sin().view({kBatch, -1});
  const at::Tensor inputs = waves.mul(step == kNonFiniteStep ? NAN : 3.0).add(10);
  return rank.micro_batches(inputs, waves.sum(1, /*keepdim=*/true), kMicroBatch);
}

void train(const braid::Rank& rank, const std::string& folder, int64_t steps) {
  // As if read from a file that only rank 0 of a run's first job has.
  const bool has_file = rank.mesh.rank() == 0 && !std::filesystem::exists(folder);
  braid::Engine engine(
      {braid::module_layer<Normalize>({"normalize", {kWidth}}, has_file ? 2 : 1),
       braid::module_layer<Drop>({"lower", {kWidth}}),
       braid::module_layer<Drop>({"upper", {kWidth}}), braid::module_layer<Loss>({"loss"})},
      rank.mesh, rank.engine_options);
  braid::Checkpoints checkpoints(rank, engine, folder);
  for (int64_t step = checkpoints.step() + 1; step <= steps; ++step) {
    rank.begin_step(step);
    const at::Tensor loss = engine.compute_gradients(batches_of(rank, step));
    const braid::StepOutcome outcome = engine.update(1e-2, loss);
    if (rank.mesh.rank() == 0 && step != kNonFiniteStep) say("loss", outcome.loss.item<double>());
    if (step == steps) checkpoints.save(step);
  }
  checkpoints.finish();
  const at::Tensor loss = engine.evaluate(batches_of(rank, 0));
  rank.mesh.world().all_reduce(loss).wait();
  if (rank.mesh.rank() == 0) say("evaluation", loss.item<double>());
}

}  // namespace

int main(int /*argc*/, char** argv) {
  braid::run_rank({.parallel = {.tensor = std::stoi(argv[4]), .pipeline = std::stoi(argv[3])},
                   .uses_gpus = false},
                  [&](const braid::Rank& rank) { train(rank, argv[1], std::stoi(argv[2])); });
}
