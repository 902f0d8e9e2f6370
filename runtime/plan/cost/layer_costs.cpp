#include "runtime/plan/cost/layer_costs.h"

#include <cmath>
#include <utility>

namespace braid::cost {
namespace {

// Linear layers with activations between them, such as an MLP.
class LinearChain final : public Sublayer {
 public:
  using Sublayer::Sublayer;

  Tensor forward(Saved& saved, bool needs_output) override {
    for (size_t i = 0; i < linears_.size(); ++i) {
      has_last_hidden_ = needs_output;
      if (!has_activation(i)) return needs_output ? project_and_add(linears_[i], saved) : nullptr;
      saved.others.push_back(lora_forward(sim_, linears_[i], saved.lora_hidden));
      if (i + 1 == linears_.size()) return activate(i);
      saved.inputs.push_back(activate(i));
    }
    return saved.inputs[0];
  }

  Tensor backward(const Tensor& output_gradient, Saved saved) override {
    Tensor gradient = output_gradient;
    for (size_t i = linears_.size(); i-- > 0;) {
      if (has_activation(i)) {  // whose backward works in place, unless it casts to FP8
        gradient = load_.is_fp8() ? sim_.allocate(before(i)) : saved.others[i];
        sim_.memory_kernel((before(i) + after(i)) * load_.element() + before(i) * load_.operand());
        saved.others.resize(i);
      }
      saved.inputs.resize(i + 1);
      if (i > 0 && !saved.inputs[i] && linears_[i].needs_input()) saved.inputs[i] = activate(i - 1);
      gradient = lora_backward(sim_, linears_[i], gradient, saved.inputs[i],
                               has_last_hidden_ || has_activation(i));
    }
    return gradient;
  }

 private:
  bool has_activation(size_t i) const {
    return i + 1 < linears_.size() || !linears_[i].is_row_parallel;
  }

  // The elements on each side of linear i's activation.
  int64_t before(size_t i) const { return linears_[i].rows * linears_[i].outputs; }
  int64_t after(size_t i) const {
    if (i + 1 == linears_.size()) return load_.local_elements();
    const Linear& next = linears_[i + 1];
    return (next.is_row_parallel ? load_.tokens() : load_.local_tokens()) * next.inputs;
  }

  Tensor activate(size_t i) {
    const int64_t bytes = after(i) * linears_[std::min(i + 1, linears_.size() - 1)].operand(load_);
    sim_.memory_kernel(before(i) * load_.element() + bytes);
    return sim_.allocate(bytes);
  }

  // Without tensor parallelism or dropout, the residual add is fused into the GEMM.
  Tensor project_and_add(const Linear& linear, Saved& saved) {
    Tensor output = lora_forward(sim_, linear, saved.lora_hidden);
    if (!linear.needs_input()) saved.inputs.back() = nullptr;
    const bool is_fused = load_.topology.tensor == 1 && model_.dropout == 0;
    sim_.memory_kernel((is_fused ? 1 : 3) * load_.local_bytes());
    return output;
  }

  bool has_last_hidden_ = true;  // which full recomputation stops short of
};

// The sum of lookups in vocabulary-parallel and replicated tables.
class EmbeddingTables final : public Sublayer {
 public:
  using Sublayer::Sublayer;

  int64_t operand() const override { return load_.element(); }

  Tensor forward(Saved& /*saved*/, bool /*needs_output*/) override {
    Tensor sum;
    for (const Linear& table : linears_) {
      const int64_t bytes = table.rows * model_.hidden * load_.element();
      sim_.memory_kernel((sum ? 7 : 4) * bytes);
      Tensor rows = sim_.allocate(bytes);
      if (table.trainable_rows > 0) sim_.temporary(2 * bytes);  // their lookups, and the choice
      if (table.is_column_parallel) rows = sim_.get(sim_.sum(rows));
      if (!sum) sum = rows;
    }
    return sim_.dropout_and_cast(sum, model_.dropout > 0 && model_.traits.drops_embeddings,
                                 load_.element());
  }

  Tensor backward(const Tensor& /*gradient*/, Saved /*saved*/) override {
    const Tensor gathered = sim_.get(sim_.gather(load_.element()));
    if (model_.traits.scales_embeddings) sim_.temporary(load_.stream_bytes());
    sim_.memory_kernel(std::ssize(linears_) * load_.tokens() * model_.hidden *
                       (load_.element() + 2 * kFloatBytes));
    return {};
  }
};

class LayerSimulator {
 public:
  LayerSimulator(const LayerSpec& spec, bool is_first, RankSimulator& sim)
      : sim_(sim),
        has_backward_(spec.has_backward),
        recompute_(is_first || spec.output_shape.empty() ? Recompute::none : load_.recompute),
        forward_flops_(spec.flops_per_token / 3 * static_cast<double>(load_.tokens()) /
                       load_.topology.tensor) {
    for (const Placement& parameter : spec.parameters) {
      if (parameter.is_adapter) {
        add_adapter(parameter, branches_.back().linears.back());
        continue;
      }
      const bool is_matrix = parameter.shape.size() > 1;
      const bool is_norm = !is_matrix && parameter.sequence_parallel &&
                           !parameter.name.ends_with(".bias") &&
                           !parameter.name.ends_with("_latent_norm.weight");
      if (is_norm && !branches_.empty() && parameter.name.ends_with(".post_norm.weight")) {
        branches_.back().has_post_norm = true;
      } else if (is_norm || branches_.empty() || (is_matrix && branches_.back().has_post_norm)) {
        branches_.push_back({.has_norm = is_norm});
      }
      if (is_matrix) branches_.back().linears.emplace_back(parameter, load_);
    }
    if (branches_.empty()) branches_.emplace_back();
    if (is_first) branches_[0].body = std::make_unique<EmbeddingTables>(branches_[0].linears, sim);
    for (Branch& branch : branches_) {
      if (!branch.body) branch.body = exact_sublayer(spec.name, branch.linears, sim);
      if (!branch.body) branch.body = std::make_unique<LinearChain>(branch.linears, sim);
    }
  }

  void forward(const Tensor& input) {
    const double flops_before = sim_.flops();
    const Tensor output = run_branches(input, /*needs_output=*/true);
    other_flops_ = forward_flops_ - (sim_.flops() - flops_before);
    run_other_flops(1);
    if (!has_backward_) {
      for (const Branch& branch : branches_) branch.body->end_without_backward();
      drop_saved();
    } else if (recompute_ == Recompute::full) {
      drop_saved();
      branches_[0].input = input;
    } else if (recompute_ == Recompute::selective) {
      for (Branch& branch : branches_) std::ranges::fill(branch.saved.inputs, nullptr);
    }
  }

  void backward(const Tensor& output_gradient) {
    if (recompute_ == Recompute::full) {
      run_branches(branches_[0].input, /*needs_output=*/false);
      run_other_flops(1);
    } else if (recompute_ == Recompute::selective) {
      for (Branch& branch : branches_) {
        if (branch.body->needs_input()) branch.saved.inputs[0] = sublayer_input(branch, 1);
      }
    }
    run_other_flops(2);
    Tensor gradient = output_gradient;
    for (auto branch = branches_.rbegin(); branch != branches_.rend(); ++branch) {
      gradient = branch->body->backward(gradient ? branch_gradient(*branch, gradient) : nullptr,
                                        std::exchange(branch->saved, {}));
      if (!branch->has_norm) continue;
      sim_.memory_kernel(4 * load_.local_bytes());  // in place, with the residual's gradient
      sim_.memory_kernel(load_.model.hidden * kFloatBytes);  // reduces the weight's gradient
    }
    drop_saved();
  }

 private:
  struct Branch {
    bool has_norm = false;
    bool has_post_norm = false;
    std::vector<Linear> linears;
    std::unique_ptr<Sublayer> body;
    Tensor input;
    Tensor norm_statistics;
    Tensor post_norm_saved;
    Sublayer::Saved saved;
  };

  // Of a LoRA adapter, B tells all.
  void add_adapter(const Placement& factor, Linear& linear) const {
    const Shape shape = factor.local_shape();
    if (factor.name.ends_with(".rows")) linear.trainable_rows = shape[0];
    if (!factor.name.ends_with(".lora_B")) return;
    const int64_t experts = contains_any(factor.name, {".experts."})
                                ? load_.model.routing.experts / load_.topology.expert
                                : 1;
    linear.adapters.push_back(factor.name.ends_with(".experts.down.lora_B")
                                  ? Linear::Adapter{shape[0] / experts, shape[1]}
                                  : Linear::Adapter{shape[1], shape[0] / experts});
  }

  // The norms after the first are fused with the residual add.
  Tensor run_branches(Tensor stream, bool needs_output) {
    for (Branch& branch : branches_) {
      branch.input = stream;
      if (branch.has_norm)
        branch.norm_statistics = sim_.allocate(2 * kFloatBytes * load_.local_tokens());
      branch.saved = {{sublayer_input(branch, &branch == branches_.data() ? 1 : 3)}};
      stream = branch.body->forward(
          branch.saved, needs_output || branch.has_post_norm || &branch != &branches_.back());
      if (branch.has_post_norm) stream = post_norm(branch, stream);
      if (!branch.body->needs_input()) branch.saved.inputs[0] = nullptr;
    }
    return stream;
  }

  Tensor post_norm(Branch& branch, const Tensor& input) {
    branch.post_norm_saved = std::make_shared<std::array<Tensor, 2>>(
        std::array{input, sim_.allocate(2 * kFloatBytes * load_.local_tokens())});
    sim_.memory_kernel(4 * load_.local_bytes());  // with the residual add
    return sim_.allocate(load_.local_bytes());
  }

  // Back through dropout, and any norm of the branch's output.
  Tensor branch_gradient(Branch& branch, const Tensor& gradient) {
    const bool drops = load_.model.dropout > 0;
    const int64_t operand = branch.body->operand();
    if (!branch.has_post_norm) return sim_.dropout_and_cast(gradient, drops, operand);
    const Tensor dropped = sim_.dropout_and_cast(gradient, drops, load_.element());
    const Tensor saved = std::exchange(branch.post_norm_saved, {});
    sim_.memory_kernel(2 * load_.local_bytes() + load_.local_elements() * operand);
    return sim_.allocate(load_.local_elements() * operand);
  }

  // Besides its output, the norm reads or writes `streams` tensors of the residual stream's size.
  Tensor sublayer_input(const Branch& branch, int streams) {
    const int64_t operand = branch.body->operand();
    if (!branch.has_norm) return sim_.dropout_and_cast(branch.input, /*drops=*/false, operand);
    sim_.memory_kernel(streams * load_.local_bytes() + load_.local_elements() * operand);
    return sim_.allocate(load_.local_elements() * operand);
  }

  void run_other_flops(int64_t count) {
    if (other_flops_ <= 1e-6 * forward_flops_) return;  // which may be rounding
    const int64_t side = std::llround(std::cbrt(other_flops_ / 2));
    sim_.gemm(load_.non_fp8_precision(), {side, side, side}, 0, count);
  }

  void drop_saved() {
    for (Branch& branch : branches_) {
      branch.input = branch.norm_statistics = branch.post_norm_saved = nullptr;
      branch.saved = {};
    }
  }

  RankSimulator& sim_;
  const Workload& load_ = sim_.load;
  bool has_backward_;
  Recompute recompute_;
  double forward_flops_;  // this rank's, by the spec
  double other_flops_ = 0;
  std::vector<Branch> branches_;
};

}  // namespace

LayerCosts simulate_layer(const LayerSpec& spec, bool is_first, bool passes_gradient,
                          RankSimulator& sim) {
  const Architecture& model = sim.load.model;
  const bool is_last = spec.output_shape.empty();
  require(is_last || product(spec.output_shape) == model.sequence_length * model.hidden, "layer '",
          spec.name, "' cannot be planned, since its output is not the residual stream's size");
  LayerSimulator layer(spec, is_first, sim);
  // The tensor that a pass gets was allocated by a neighbour, and the one that it gives is kept.
  const auto run = [&](auto pass, bool gets_tensor, bool gives_tensor) {
    Tensor given = gets_tensor ? sim.allocate(sim.load.local_bytes()) : nullptr;
    sim.take_cost();
    (layer.*pass)(std::exchange(given, {}));
    Cost cost = sim.take_cost();
    if (gives_tensor) cost.grow(sim.load.local_bytes());
    return cost;
  };
  LayerCosts costs{run(&LayerSimulator::forward, !is_first, !is_last)};
  if (spec.has_backward) costs.backward = run(&LayerSimulator::backward, !is_last, passes_gradient);
  sim.run_deferred();
  costs.wgrad = sim.take_cost();
  costs.scratch = std::exchange(sim.scratch, {});
  for (const auto& [name, bytes] : std::exchange(sim.fp8_weights, {})) costs.fp8_weights += bytes;
  return costs;
}

}  // namespace braid::cost
