#include "parallel/expert/specs.h"

namespace braid {
namespace {

// The experts' matrices of `shape`, `each` to an expert, stacked by rows.
struct ExpertStack {
  int64_t experts;
  Share expert;

  // Tensor ranks split each matrix's rows.
  Placement split(std::string name, int64_t each, const Shape& shape, WeightInit initial,
                  Share tensor) const {
    const int64_t matrices = experts * each;
    Placement placement = Placement::split(std::move(name), {matrices * shape[0], shape[1]},
                                           initial, 0, std::vector(matrices, shape[0]), tensor);
    const int64_t held = divide(experts, expert.count) * each;
    const auto first = placement.slices.begin() + expert.index * held;
    placement.slices = std::vector(first, first + held);
    if (expert.count > 1) placement.replicated_over = Axis::expert_data;
    return placement;
  }

  // Each tensor rank has a copy, and a partial sum of its gradient.
  Placement replicated(const Shape& shape, WeightInit initial, Share tensor) const {
    Placement placement = split("", 1, shape, initial, {});
    placement.copied_over = {Axis::tensor};
    return tensor.count > 1 ? placement.summed_over_tensor() : placement;
  }
};

SharedExpertSpec shared_expert_spec(const std::string& name, const MoEShape& shape, Share tensor) {
  const int64_t inner = shape.shared_inner;
  SharedExpertSpec spec{
      column_linear_spec(name + ".up", shape.hidden, {inner, inner}, shape.stddev, false, tensor),
      row_linear_spec(name + ".down", inner, shape.hidden, shape.down_stddev, false, tensor)};
  spec.up.weight.has_deferrable_wgrad = spec.down.weight.has_deferrable_wgrad = false;
  if (!shape.has_shared_gate) return spec;
  spec.gate = replicated_linear_spec(name + ".output_gate", shape.hidden, {1}, shape.stddev, false);
  sum_replicas_over_tensor(*spec.gate, tensor);
  return spec;
}

int64_t inner_width(const MoESpec& moe) { return moe.down.shape.front() / moe.routing.experts; }

}  // namespace

MoESpec moe_spec(const std::string& name, const Routing& routing, const MoEShape& shape,
                 Share tensor, Share expert) {
  const auto stacked = [&](const char* part, int64_t each, double stddev) {
    Placement placement = ExpertStack{routing.experts, expert}.split(
        name + part, each, {shape.inner, shape.hidden}, {0, stddev}, tensor);
    placement.has_deferrable_wgrad = true;
    return placement;
  };
  // Each tensor rank has a partial sum of the experts' output, and so of the router's gradient.
  const auto replicated = [&](const char* part, Shape sizes, double stddev) {
    const Placement placement = Placement::replicated(name + part, std::move(sizes), {0, stddev});
    return tensor.count > 1 ? placement.summed_over_tensor() : placement;
  };
  MoESpec spec{routing, replicated(".router.weight", {routing.experts, shape.hidden}, shape.stddev),
               stacked(".experts.up.weight", 2, shape.stddev),
               stacked(".experts.down.weight", 1, shape.down_stddev)};
  spec.down.is_transposed = true;
  if (routing.has_bias)
    spec.routing_bias = Placement::replicated(name + ".routing_bias", {routing.experts}, {});
  if (shape.shared_inner > 0) spec.shared = shared_expert_spec(name + ".shared", shape, tensor);
  if (!shape.has_biases) return spec;
  Placement up{name + ".experts.up.bias", {spec.up.shape.front()}, {}, 0, spec.up.slices};
  up.replicated_over = spec.up.replicated_over;
  spec.biases = {replicated(".router.bias", {routing.experts}, 0), std::move(up),
                 replicated(".experts.down.bias", {routing.experts * shape.hidden}, 0)};
  return spec;
}

AdapterSpec router_adapter_spec(const LoraOptions& options, const MoESpec& moe) {
  const auto factor = [&](Shape shape, WeightInit initial) {
    Placement placement = Placement::replicated("", std::move(shape), initial);
    placement.summed_over = moe.router.summed_over;
    return placement;
  };
  const int64_t hidden = moe.router.shape.back();
  return options.spec(factor({options.rank, hidden}, LoraOptions::init_of_a(hidden)),
                      factor({moe.routing.experts, options.rank}, {}), {0, moe.routing.experts});
}

AdapterSpec expert_up_adapter_spec(const LoraOptions& options, const MoESpec& moe, Interval rows,
                                   Share tensor, Share expert) {
  const ExpertStack stack{moe.routing.experts, expert};
  const int64_t hidden = moe.up.shape.back();
  const int64_t inner = inner_width(moe);
  AdapterSpec spec =
      options.spec(stack.replicated({options.rank, hidden}, LoraOptions::init_of_a(hidden), tensor),
                   stack.split("", rows.size() / inner, {inner, options.rank}, {}, tensor), rows);
  spec.experts = stack.experts;
  return spec;
}

AdapterSpec expert_down_adapter_spec(const LoraOptions& options, const MoESpec& moe, Share tensor,
                                     Share expert) {
  const ExpertStack stack{moe.routing.experts, expert};
  const int64_t inner = inner_width(moe);
  AdapterSpec spec =
      options.spec(stack.split("", 1, {inner, options.rank}, LoraOptions::init_of_a(inner), tensor),
                   stack.replicated({options.rank, moe.down.shape.back()}, {}, tensor), {0, inner});
  spec.experts = stack.experts;
  spec.is_transposed = true;
  return spec;
}

}  // namespace braid
