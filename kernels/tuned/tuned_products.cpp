#include "kernels/tuned/tuned_products.h"

#include <ATen/ops/empty_strided.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/zeros.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <cmath>

#include "kernels/dropout.h"
#include "kernels/tuned/race.h"
#include "utils/hash.h"
#include "utils/text.h"

namespace braid {
namespace {

// Less of a lead than this may be noise, and then the earlier entrant stands.
constexpr double kLeastLead = 0.01;

// Of a fusion from the separate kernels, over the norm. Rounding to bfloat16 makes about 0.003.
constexpr double kMostDeviation = 0.01;

// All by which a library may tell two calls apart.
std::vector<int64_t> describe(std::initializer_list<const at::Tensor*> tensors,
                              std::vector<int64_t> rest) {
  for (const at::Tensor* tensor : tensors) {
    rest.push_back(tensor->defined() ? static_cast<int64_t>(tensor->scalar_type()) : -1);
    if (!tensor->defined()) continue;
    rest.push_back(reinterpret_cast<int64_t>(tensor->const_data_ptr()) % 16);
    rest.insert(rest.end(), tensor->sizes().begin(), tensor->sizes().end());
    rest.insert(rest.end(), tensor->strides().begin(), tensor->strides().end());
  }
  return rest;
}

std::string question_about(const char* kind, const at::Tensor& left, const at::Tensor& right,
                           const std::vector<int64_t>& shapes) {
  return concat(kind, ' ', left.size(0), 'x', left.size(1), 'x', right.size(1), ' ', std::hex,
                named_key(0, concat(at::IntArrayRef(shapes))));
}

size_t winner_of(const std::vector<double>& seconds) {
  const double best = std::ranges::min(seconds);
  return std::ranges::find_if(seconds, [&](double own) { return own <= best * (1 + kLeastLead); }) -
         seconds.begin();
}

// A product that adds to its output must be tried on another.
Product on_scratch(Product product) {
  if (!product.addend.is_same(product.output)) return product;
  const at::Tensor& real = product.output;
  product.output = at::empty_strided(real.sizes(), real.strides(), real.options()).zero_();
  product.addend = product.output;
  return product;
}

// A library may offer a way that it then refuses to launch.
bool launches(const ProductRun& way, const Product& trial) {
  try {
    way(trial);
    return true;
  } catch (const c10::Error&) {
    return false;
  }
}

size_t fastest_way(const std::vector<ProductRun>& ways, const Product& product) {
  const Product trial = on_scratch(product);
  std::vector<size_t> indices;
  std::vector<std::function<void()>> entrants;
  for (size_t i = 0; i < ways.size(); ++i) {
    if (!launches(ways[i], trial)) continue;
    indices.push_back(i);
    entrants.emplace_back([&, i] { ways[i](trial); });
  }
  return indices.empty() ? 0 : indices[winner_of(race(product.output.device(), entrants))];
}

double norm_of(const at::Tensor& tensor) {
  return at::linalg_vector_norm(tensor, 2, std::nullopt, false, at::kFloat).item<double>();
}

bool is_close(const at::Tensor& actual, const at::Tensor& expected) {
  return !expected.defined() ||
         norm_of(actual.sub_(expected)) <= kMostDeviation * norm_of(expected);
}

}  // namespace

TunedProducts::TunedProducts(std::unique_ptr<ProductLibrary> library, Kernels kernels,
                             const TuningOptions& options)
    : library_(std::move(library)),
      kernels_(Kernels(kernels.launcher()).with(this)),
      multiply_([this](const Product& product) { braid::multiply(kernels_, product); }),
      deterministic_(options.deterministic),
      choices_(options.cache, library_->identity()) {}

bool TunedProducts::multiply(const Product& product) {
  const auto& [left, right, output, bias, addend] = product;
  const Shapes shapes = describe({&left.values, &right.values, &output, &bias, &addend},
                                 {addend.is_same(output) ? 1 : 0});
  auto known = ways_.find(shapes);
  if (known == ways_.end()) {
    const std::string question = question_about("product", left.values, right.values, shapes);
    known = ways_.emplace(shapes, choose_way(product, question)).first;
  }
  if (known->second) known->second(product);
  return known->second != nullptr;
}

ProductRun TunedProducts::choose_way(const Product& product, const std::string& question) {
  const std::vector<ProductRun> ways = library_->ways_for(product);
  if (ways.empty()) return nullptr;
  if (deterministic_ || ways.size() == 1) return ways.front();
  const std::optional<std::string> answer = choices_.recall(question);
  for (size_t i = 0; i < ways.size(); ++i) {
    if (answer == std::to_string(i)) return ways[i];
  }
  try {
    const size_t winner = fastest_way(ways, product);
    choices_.keep(question, std::to_string(winner));
    return ways[winner];
  } catch (const c10::OutOfMemoryError&) {
    return ways.front();
  }
}

const FusedRun* TunedProducts::fuse(const Fusion& fusion) {
  if (deterministic_) return nullptr;
  const Shapes shapes =
      describe({&fusion.left, &fusion.right, &fusion.bias, &fusion.before},
               {static_cast<int64_t>(fusion.activation), fusion.sums_columns ? 1 : 0});
  auto known = fusions_.find(shapes);
  if (known == fusions_.end()) {
    const std::string question = question_about("fusion", fusion.left, fusion.right, shapes);
    known = fusions_.emplace(shapes, choose_fusion(fusion, question)).first;
  }
  return known->second ? &known->second : nullptr;
}

FusedRun TunedProducts::choose_fusion(const Fusion& fusion, const std::string& question) {
  if (const std::optional<std::string> bytes = choices_.recall(question)) {
    try {
      return bytes->empty() ? nullptr : library_->load(multiply_, *bytes);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it is compiled again
    }
  }
  try {
    const std::optional<CompiledFusion> winner = race_fusions(fusion);
    if (winner) choices_.keep(question, winner->bytes);
    return winner ? winner->run : nullptr;
  } catch (const c10::OutOfMemoryError&) {
    return nullptr;
  }
}

// Nothing, if the operands cannot show whether a fusion is right.
std::optional<CompiledFusion> TunedProducts::race_fusions(const Fusion& fusion) {
  std::vector<CompiledFusion> compiled = library_->compile(fusion, multiply_);
  if (compiled.empty()) return CompiledFusion();
  Fusion copy = fusion;  // since the separate backward works in place
  Outlet outlet;
  if (fusion.is_backward()) copy.before = fusion.before.clone();
  if (fusion.sums_columns)
    outlet.column_sums = at::zeros({copy.before.size(1)}, copy.before.options().dtype(at::kFloat));

  const Activated expected = run_apart(copy, outlet);
  if (!std::isnormal(norm_of(expected.before))) return std::nullopt;
  std::erase_if(compiled, [&](const CompiledFusion& one) {
    const Activated actual = one.run(fusion);
    return !is_close(actual.before, expected.before) || !is_close(actual.after, expected.after);
  });
  std::vector<std::function<void()>> entrants{[&] { run_apart(copy, outlet); }};
  entrants.reserve(1 + compiled.size());
  for (const CompiledFusion& one : compiled) {
    entrants.emplace_back([&] { deliver(kernels_, one.run(fusion).before, outlet); });
  }
  const size_t winner = winner_of(race(fusion.left.device(), entrants));
  return winner == 0 ? CompiledFusion() : compiled[winner - 1];
}

Activated TunedProducts::run_apart(const Fusion& fusion, const Outlet& outlet) {
  const at::Tensor product = linear_forward(kernels_, fusion.left, fusion.right.t(), fusion.bias);
  if (fusion.is_backward())
    return {activation_backward(kernels_, fusion.activation, fusion.before, product, outlet)};
  return {product, activation_forward(kernels_, fusion.activation, product)};
}

std::unique_ptr<TunedProducts> tuned_products_for(Kernels kernels, at::Device device,
                                                  bool deterministic) {
  if (!kernels.is_fused() || !device.is_cuda()) return nullptr;
  return std::make_unique<TunedProducts>(gpu_product_library(device), kernels,
                                         TuningOptions{deterministic, Choices::usual_root()});
}

}  // namespace braid
