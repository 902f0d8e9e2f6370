#include "kernels/gemm/gemm_autotuner.h"

#include <ATen/ops/zeros.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/dropout.h"
#include "kernels/tuning/timing.h"
#include "kernels/tuning/trials.h"
#include "utils/gpu.h"

namespace braid {
namespace {

constexpr Candidate kAlgorithm{"a cuBLASLt algorithm", "the next one, or else to LibTorch's GEMM"};
constexpr Candidate kFusion{"a cuDNN fusion", "the next one, or else to separate kernels"};

// Forward uses fast accumulation, which keeps about 14 bits.
constexpr double kFp8Tolerance = 0.03;

// Gives the outputs a standard deviation of 1, so that a lost bias or addend shows.
double deviation_for(const at::Tensor& left) { return std::pow(left.size(1), -0.25); }

GemmArgs random_gemm_args(const GemmArgs& real) {
  RandomOperands random(real.output.device());
  const double deviation = deviation_for(real.left.values);
  const auto operand = [&](const GemmOperand& like) {
    if (!like.is_fp8()) return GemmOperand(random.like(like.values, deviation));
    return GemmOperand(random.like(like.values), like.scale_inv.new_full({}, deviation),
                       like.dtype);
  };
  GemmArgs trial{operand(real.left), operand(real.right), random.like(real.output),
                 random.like(real.bias)};
  trial.addend = real.addend.is_same(real.output) ? trial.output : random.like(real.addend);
  return trial;
}

// A library may offer an algorithm that then fails to launch. It is just left out of the timing.
bool launches(const GemmAlgo& algo, const GemmArgs& trial) {
  try {
    algo(trial);
    return true;
  } catch (const c10::Error&) {
    clear_gpu_error();
    return false;
  }
}

// The reference is subtracted in place, since a second output may take gigabytes.
bool matches_libtorch(const GemmAlgo& algo, const GemmArgs& real) {
  const GemmArgs trial = random_gemm_args(real);
  const auto& [left, right, output, bias, addend] = trial;
  const bool accumulates = addend.is_same(output);
  if (accumulates) output.fill_(1);
  algo(trial);
  const TensorNorms result(output);
  (left.is_fp8() ? left.scale_inv : left.values).neg_();
  gemm(Kernels::reference(), {left, right, output, {}, output});
  if (bias.defined()) output.sub_(bias);
  if (addend.defined()) accumulates ? output.sub_(1) : output.sub_(addend);
  return TensorNorms(output).are_within(left.is_fp8() ? kFp8Tolerance : kBf16Tolerance, result);
}

FusedGemmArgs random_fusion(FusedGemmArgs fusion) {
  RandomOperands random(fusion.left.device());
  const double deviation = deviation_for(fusion.left);
  for (at::Tensor* operand : {&fusion.left, &fusion.right})
    *operand = random.like(*operand, deviation);
  for (at::Tensor* term : {&fusion.bias, &fusion.pre_act}) *term = random.like(*term);
  return fusion;
}

// Backward overwrites `fusion.pre_act`.
ActivationPair run_unfused(Kernels kernels, const FusedGemmArgs& fusion, const Epilogue& epilogue) {
  const at::Tensor output = linear_forward(kernels, fusion.left, fusion.right.t(), fusion.bias);
  if (fusion.is_backward())
    return {activation_backward(kernels, fusion.activation, fusion.pre_act, output, epilogue)};
  return {output, activation_forward(kernels, fusion.activation, output)};
}

// False if any was wrong.
bool drop_wrong_fusions(std::vector<CompiledFusion>& compiled, const FusedGemmArgs& trial) {
  FusedGemmArgs copy = trial;
  if (trial.is_backward()) copy.pre_act = trial.pre_act.clone();
  const ActivationPair expected = run_unfused(Kernels::reference(), copy, {});
  return std::erase_if(compiled, [&](const CompiledFusion& one) {
           const ActivationPair actual = one.run(trial);
           return !is_close(actual.pre_act, expected.pre_act) ||
                  !is_close(actual.post_act, expected.post_act);
         }) == 0;
}

}  // namespace

GemmAutotuner::GemmAutotuner(std::unique_ptr<GemmLibrary> library, Kernels kernels,
                             bool deterministic)
    : library_(std::move(library)),
      verifier_(*kernels.verifier()),
      kernels_(Kernels(kernels.launcher()).with(this)),
      gemm_([this](const GemmArgs& args) { braid::gemm(kernels_, args); }),
      deterministic_(deterministic) {}

bool GemmAutotuner::gemm(const GemmArgs& args) {
  const auto& [left, right, output, bias, addend] = args;
  const Shapes shapes = signature_of({&left.values, &right.values, &output, &bias, &addend},
                                     {addend.is_same(output) ? 1 : 0});
  auto known = algos_.find(shapes);
  if (known == algos_.end()) known = algos_.emplace(shapes, choose_algo(args, shapes)).first;
  if (known->second) known->second(args);
  return known->second != nullptr;
}

GemmAlgo GemmAutotuner::choose_algo(const GemmArgs& args, const Shapes& shapes) {
  const std::vector<GemmAlgo> algos = library_->algos_for(args);
  std::vector<size_t> order(algos.size());
  std::iota(order.begin(), order.end(), 0);
  if (!deterministic_ && algos.size() > 1) {
    const size_t winner =
        verifier_.race(kAlgorithm, shapes, algos.size(), [&] { return entrants_for(algos, args); });
    const auto fastest = order.begin() + static_cast<int64_t>(winner);
    std::rotate(order.begin(), fastest, fastest + 1);
  }
  for (const size_t index : order) {
    Shapes with_index = shapes;
    with_index.push_back(static_cast<int64_t>(index));
    if (verifier_.passes(kAlgorithm, with_index,
                         [&] { return matches_libtorch(algos[index], args); }))
      return algos[index];
  }
  return nullptr;
}

// A GEMM that is shorter than its launch is timed in a CUDA graph, as a step will replay it.
Entrants GemmAutotuner::entrants_for(const std::vector<GemmAlgo>& algos, const GemmArgs& args) {
  constexpr double kShortFlops = 2e10;
  const GemmArgs trial = random_gemm_args(args);
  Entrants entrants;
  entrants.reserve(algos.size());
  for (const GemmAlgo& algo : algos)
    launches(algo, trial) ? entrants.emplace_back([&algo, trial] { algo(trial); })
                          : entrants.emplace_back();
  if (!args.output.is_cuda() || args.flops() > kShortFlops) return entrants;
  if (!recorder_) recorder_ = cuda_graph_recorder();
  return repeated_in_graphs(*recorder_, entrants);
}

const FusedGemm* GemmAutotuner::fuse(const FusedGemmArgs& fusion) {
  if (deterministic_) return nullptr;
  const Shapes shapes =
      signature_of({&fusion.left, &fusion.right, &fusion.bias, &fusion.pre_act},
                   {static_cast<int64_t>(fusion.activation), fusion.sums_columns ? 1 : 0});
  auto known = fusions_.find(shapes);
  if (known == fusions_.end())
    known = fusions_.emplace(shapes, choose_fusion(fusion, shapes)).first;
  return known->second ? &known->second : nullptr;
}

// Only a timed result is cached: the winner's bytes, or none if the unfused kernels won.
FusedGemm GemmAutotuner::choose_fusion(const FusedGemmArgs& fusion, const Shapes& shapes) {
  const std::string key = cache_key("fastest fusion", shapes);
  if (const std::optional<std::string> bytes = verifier_.cache().get(key)) {
    try {
      return bytes->empty() ? nullptr : library_->load(gemm_, *bytes);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is compiled again
    }
  }
  CompiledFusion winner;
  verifier_.attempt(kFusion, [&] {
    std::vector<CompiledFusion> compiled = library_->compile(fusion, gemm_);
    if (compiled.empty()) return true;
    const FusedGemmArgs trial = random_fusion(fusion);
    const bool all_match = drop_wrong_fusions(compiled, trial);
    if (compiled.empty()) return false;
    winner = fastest_fusion(compiled, trial);
    verifier_.cache().put(key, winner.bytes);
    return all_match;
  });
  return winner.run;
}

// Empty if the unfused kernels win.
CompiledFusion GemmAutotuner::fastest_fusion(const std::vector<CompiledFusion>& compiled,
                                             const FusedGemmArgs& trial) {
  Epilogue epilogue;
  if (trial.sums_columns)
    epilogue.column_sums =
        at::zeros({trial.pre_act.size(1)}, trial.pre_act.options().dtype(at::kFloat));
  Entrants candidates{[&] { run_unfused(kernels_, trial, epilogue); }};
  candidates.reserve(1 + compiled.size());
  for (const CompiledFusion& one : compiled) {
    candidates.emplace_back([&] { apply_epilogue(kernels_, one.run(trial).pre_act, epilogue); });
  }
  const size_t winner = fastest_of(trial.left.device(), candidates);
  return winner == 0 ? CompiledFusion() : compiled[winner - 1];
}

std::unique_ptr<GemmAutotuner> make_gemm_autotuner(Kernels kernels, at::Device device,
                                                   bool deterministic) {
  if (kernels.verifier() == nullptr) return nullptr;
  return std::make_unique<GemmAutotuner>(gpu_gemm_library(device), kernels, deterministic);
}

}  // namespace braid
