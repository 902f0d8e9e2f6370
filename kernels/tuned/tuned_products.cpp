#include "kernels/tuned/tuned_products.h"

#include <ATen/ops/zeros.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/dropout.h"
#include "kernels/tuned/race.h"
#include "kernels/tuned/trials.h"
#include "utils/gpu.h"

namespace braid {
namespace {

constexpr Candidate kAlgorithm{"a cuBLASLt algorithm", "the next one, or else to LibTorch's GEMM"};
constexpr Candidate kFusion{"a cuDNN fusion", "the next one, or else to separate kernels"};

// Less of a lead than this may be noise, and then the earlier entrant stands.
constexpr double kLeastLead = 0.01;

// Forward's sums stay in the tensor cores' accumulators, which have about 14 bits.
constexpr double kFp8Tolerance = 0.03;

size_t winner_of(const std::vector<double>& seconds) {
  const double best = std::ranges::min(seconds);
  return std::ranges::find_if(seconds, [&](double own) { return own <= best * (1 + kLeastLead); }) -
         seconds.begin();
}

// So that the sums, too, have a deviation of 1, and a lost bias or addend shows.
double deviation_for(const at::Tensor& left) { return std::pow(left.size(1), -0.25); }

Product random_product(const Product& real) {
  RandomOperands random(real.output.device());
  const double deviation = deviation_for(real.left.values);
  const auto factor = [&](const Factor& like) {
    if (!like.is_fp8()) return Factor(random.like(like.values, deviation));
    return Factor(random.like(like.values), like.unit.new_full({}, deviation), like.dtype);
  };
  Product trial{factor(real.left), factor(real.right), random.like(real.output),
                random.like(real.bias)};
  trial.addend = real.addend.is_same(real.output) ? trial.output : random.like(real.addend);
  return trial;
}

// A library may offer a way that it then refuses to launch. That one has merely lost the race.
bool launches(const ProductRun& way, const Product& trial) {
  try {
    way(trial);
    return true;
  } catch (const c10::Error&) {
    clear_gpu_error();
    return false;
  }
}

// The reference is subtracted in place, since a second output may take gigabytes.
bool matches_libtorch(const ProductRun& way, const Product& real) {
  const Product trial = random_product(real);
  const auto& [left, right, output, bias, addend] = trial;
  const bool accumulates = addend.is_same(output);
  if (accumulates) output.fill_(1);
  way(trial);
  const Norms result(output);
  (left.is_fp8() ? left.unit : left.values).neg_();
  multiply(Kernels::reference(), {left, right, output, {}, output});
  if (bias.defined()) output.sub_(bias);
  if (addend.defined()) accumulates ? output.sub_(1) : output.sub_(addend);
  return Norms(output).are_within(left.is_fp8() ? kFp8Tolerance : kBf16Tolerance, result);
}

Fusion random_fusion(Fusion fusion) {
  RandomOperands random(fusion.left.device());
  const double deviation = deviation_for(fusion.left);
  for (at::Tensor* factor : {&fusion.left, &fusion.right})
    *factor = random.like(*factor, deviation);
  for (at::Tensor* term : {&fusion.bias, &fusion.before}) *term = random.like(*term);
  return fusion;
}

// Backward overwrites `fusion.before`.
Activated run_apart(Kernels kernels, const Fusion& fusion, const Outlet& outlet) {
  const at::Tensor product = linear_forward(kernels, fusion.left, fusion.right.t(), fusion.bias);
  if (fusion.is_backward())
    return {activation_backward(kernels, fusion.activation, fusion.before, product, outlet)};
  return {product, activation_forward(kernels, fusion.activation, product)};
}

// False if any was wrong.
bool drop_wrong_fusions(std::vector<CompiledFusion>& compiled, const Fusion& trial) {
  Fusion copy = trial;
  if (trial.is_backward()) copy.before = trial.before.clone();
  const Activated expected = run_apart(Kernels::reference(), copy, {});
  return std::erase_if(compiled, [&](const CompiledFusion& one) {
           const Activated actual = one.run(trial);
           return !is_close(actual.before, expected.before) ||
                  !is_close(actual.after, expected.after);
         }) == 0;
}

}  // namespace

TunedProducts::TunedProducts(std::unique_ptr<ProductLibrary> library, Kernels kernels,
                             bool deterministic)
    : library_(std::move(library)),
      verifier_(*kernels.verifier()),
      kernels_(Kernels(kernels.launcher()).with(this)),
      multiply_([this](const Product& product) { braid::multiply(kernels_, product); }),
      deterministic_(deterministic) {}

bool TunedProducts::multiply(const Product& product) {
  const auto& [left, right, output, bias, addend] = product;
  const Shapes shapes = describe({&left.values, &right.values, &output, &bias, &addend},
                                 {addend.is_same(output) ? 1 : 0});
  auto known = ways_.find(shapes);
  if (known == ways_.end()) known = ways_.emplace(shapes, choose_way(product, shapes)).first;
  if (known->second) known->second(product);
  return known->second != nullptr;
}

ProductRun TunedProducts::choose_way(const Product& product, const Shapes& shapes) {
  const std::vector<ProductRun> ways = library_->ways_for(product);
  std::vector<size_t> order(ways.size());
  std::iota(order.begin(), order.end(), 0);
  if (!deterministic_ && ways.size() > 1) {
    const auto fastest = order.begin() + static_cast<int64_t>(fastest_way(ways, product, shapes));
    std::rotate(order.begin(), fastest, fastest + 1);
  }
  for (const size_t index : order) {
    Shapes with_index = shapes;
    with_index.push_back(static_cast<int64_t>(index));
    if (verifier_.passes(kAlgorithm, with_index,
                         [&] { return matches_libtorch(ways[index], product); }))
      return ways[index];
  }
  return nullptr;
}

// The first, if the race cannot be run.
size_t TunedProducts::fastest_way(const std::vector<ProductRun>& ways, const Product& product,
                                  const Shapes& shapes) {
  const std::string question = question_about("fastest GEMM", shapes);
  const std::optional<std::string> answer = verifier_.cache().recall(question);
  for (size_t i = 0; i < ways.size(); ++i) {
    if (answer == std::to_string(i)) return i;
  }
  size_t winner = 0;
  verifier_.attempt(kAlgorithm, [&] {
    const Product trial = random_product(product);
    std::vector<size_t> indices;
    std::vector<std::function<void()>> entrants;
    for (size_t i = 0; i < ways.size(); ++i) {
      if (!launches(ways[i], trial)) continue;
      indices.push_back(i);
      entrants.emplace_back([&, i] { ways[i](trial); });
    }
    if (indices.empty()) return true;
    winner = indices[winner_of(race(product.output.device(), entrants))];
    verifier_.cache().keep(question, std::to_string(winner));
    return true;
  });
  return winner;
}

const FusedRun* TunedProducts::fuse(const Fusion& fusion) {
  if (deterministic_) return nullptr;
  const Shapes shapes =
      describe({&fusion.left, &fusion.right, &fusion.bias, &fusion.before},
               {static_cast<int64_t>(fusion.activation), fusion.sums_columns ? 1 : 0});
  auto known = fusions_.find(shapes);
  if (known == fusions_.end())
    known = fusions_.emplace(shapes, choose_fusion(fusion, shapes)).first;
  return known->second ? &known->second : nullptr;
}

// Only the result of a race is cached: the winner's bytes, or none if the separate kernels won.
FusedRun TunedProducts::choose_fusion(const Fusion& fusion, const Shapes& shapes) {
  const std::string question = question_about("fastest fusion", shapes);
  if (const std::optional<std::string> bytes = verifier_.cache().recall(question)) {
    try {
      return bytes->empty() ? nullptr : library_->load(multiply_, *bytes);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is compiled again
    }
  }
  CompiledFusion winner;
  verifier_.attempt(kFusion, [&] {
    std::vector<CompiledFusion> compiled = library_->compile(fusion, multiply_);
    if (compiled.empty()) return true;
    const Fusion trial = random_fusion(fusion);
    const bool all_match = drop_wrong_fusions(compiled, trial);
    if (compiled.empty()) return false;
    winner = race_fusions(compiled, trial);
    verifier_.cache().keep(question, winner.bytes);
    return all_match;
  });
  return winner.run;
}

// An empty one, if the separate kernels win.
CompiledFusion TunedProducts::race_fusions(const std::vector<CompiledFusion>& compiled,
                                           const Fusion& trial) {
  Outlet outlet;
  if (trial.sums_columns)
    outlet.column_sums =
        at::zeros({trial.before.size(1)}, trial.before.options().dtype(at::kFloat));
  std::vector<std::function<void()>> entrants{[&] { run_apart(kernels_, trial, outlet); }};
  entrants.reserve(1 + compiled.size());
  for (const CompiledFusion& one : compiled) {
    entrants.emplace_back([&] { deliver(kernels_, one.run(trial).before, outlet); });
  }
  const size_t winner = winner_of(race(trial.left.device(), entrants));
  return winner == 0 ? CompiledFusion() : compiled[winner - 1];
}

std::unique_ptr<TunedProducts> tuned_products_for(Kernels kernels, at::Device device,
                                                  bool deterministic) {
  if (kernels.verifier() == nullptr) return nullptr;
  return std::make_unique<TunedProducts>(gpu_product_library(device), kernels, deterministic);
}

}  // namespace braid
