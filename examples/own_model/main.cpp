// Learns a function of eight numbers, with plain LibTorch modules, in any number of stages and
// replicas. Run again, it goes on from its last checkpoint, in whatever layout it is given then.
//
//   braidrun --nproc-per-node 4 build/own_model FOLDER STEPS STAGES

#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/modules/linear.h>

#include <iostream>

#include "braid/braid.h"

namespace {

constexpr int64_t kInputs = 8;
constexpr int64_t kWidth = 32;
constexpr int64_t kBatch = 64;
constexpr double kFlopsInAStep = 6.0 * kBatch * kWidth * (kInputs + 2 * kWidth + 1);

struct Lift : torch::nn::Module {
  at::Tensor forward(const at::Tensor& /*input*/, const braid::Batch& batch) {
    return linear(batch.tokens);
  }
  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(kInputs, kWidth));
};

struct Block : torch::nn::Module {
  at::Tensor forward(const at::Tensor& input, const braid::Batch& /*batch*/) {
    return input + linear(input).tanh();
  }
  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(kWidth, kWidth));
};

// The last layer returns its micro-batch's part of the global batch's mean loss.
struct Head : torch::nn::Module {
  at::Tensor forward(const at::Tensor& input, const braid::Batch& batch) {
    return (linear(input).to(at::kFloat) - batch.labels).square().sum() / batch.token_count;
  }
  torch::nn::Linear linear = register_module("linear", torch::nn::Linear(kWidth, 1));
};

void train(const braid::Rank& rank, const std::string& folder, int64_t steps) {
  // The engine has this rank's pipeline stage, its DistributedDataParallel and its optimizer.
  braid::Engine engine(
      {braid::module_layer<Lift>({"lift", {kWidth}}),
       braid::module_layer<Block>({"lower", {kWidth}}),
       braid::module_layer<Block>({"upper", {kWidth}}), braid::module_layer<Head>({"head"})},
      rank.mesh, rank.engine_options);
  braid::Checkpoints checkpoints(rank, engine, folder);
  braid::StragglerDetector detector;
  detector.configure(rank.mesh, rank.straggler_options);

  for (int64_t step = checkpoints.step() + 1; step <= steps; ++step) {
    rank.begin_step(step);
    const at::Tensor inputs = at::randn({kBatch, kInputs}, at::detail::createCPUGenerator(step));
    const auto batches = rank.micro_batches(inputs, inputs.sin().sum(1, /*keepdim=*/true), 8);
    detector.start();
    const braid::StepOutcome outcome = engine.update(1e-2, engine.compute_gradients(batches));
    detector.stop();
    detector.end_step();
    if (step % 10 == 0) {
      if (rank.mesh.rank() == 0)
        std::cout << "step " << step << " loss " << outcome.loss.item<double>() << '\n';
      detector.report(10 * kFlopsInAStep / rank.mesh.world().size(), 10);
    }
    if (step % 20 == 0 || step == steps) checkpoints.save(step);
  }
  checkpoints.finish();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "Usage: own_model FOLDER STEPS STAGES\n";
    return braid::kExitBadInput;
  }
  braid::run_rank({.parallel = {.pipeline = std::stoi(argv[3])}},
                  [&](const braid::Rank& rank) { train(rank, argv[1], std::stoi(argv[2])); });
}
