#include <ATen/ATen.h>

#include "kernels/attention/rotary.h"
#include "kernels/deltanet/causal_conv.h"
#include "kernels/deltanet/delta_rule.h"
#include "kernels/deltanet/gated_norm.h"
#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

// Two sequences. The second has documents that begin within a chunk, at its first token and at its
// last.
at::Tensor positions_with_restarts(int64_t length) {
  const at::Tensor positions = at::arange(length).repeat({2, 1});
  for (const int64_t start : {3, 4, 63, 64, 100}) {
    if (start < length) positions[1].slice(0, start).copy_(at::arange(length - start));
  }
  return positions;
}

// Token by token. Returns the outputs and the last state.
std::pair<at::Tensor, at::Tensor> textbook_delta_rule(const DeltaRuleInput& input,
                                                      at::Tensor state) {
  const DeltaHeads heads = input.heads;
  const auto parts =
      input.qkv.split_with_sizes({heads.key_width(), heads.key_width(), heads.value_width()}, 2);
  const auto unit = [&](const at::Tensor& rows) {
    const at::Tensor x = rows.unflatten(2, {heads.keys, -1});
    return (x * (x.square().sum(3, true) + 1e-6).rsqrt())
        .repeat_interleave(heads.values / heads.keys, 2);
  };
  const auto q = (unit(parts[0]) / std::sqrt(heads.key_size)).unsqueeze(4).unbind(1);
  const auto k = unit(parts[1]).unsqueeze(4).unbind(1);
  const auto v = parts[2].unflatten(2, {heads.values, 1, -1}).unbind(1);
  const auto decay = input.decay.unsqueeze(3).unsqueeze(4).unbind(1);
  const auto beta = input.beta.unsqueeze(3).unsqueeze(4).unbind(1);
  std::vector<at::Tensor> outputs;
  for (size_t t = 0; t < q.size(); ++t) {
    state = state * decay[t];
    state = state + k[t] * beta[t] * (v[t] - (k[t] * state).sum(2, true));
    outputs.push_back((q[t] * state).sum(2).flatten(1));
  }
  return {at::stack(outputs, 1), state};
}

struct DeltaRuleCase {
  // The heads' decays range from nearly none to nearly all.
  DeltaRuleCase(DeltaHeads its_heads, int64_t length, at::ScalarType dtype) : heads(its_heads) {
    const auto leaf = [](const at::Tensor& values) {
      return values.to(at::kDouble).requires_grad_();
    };
    const at::Tensor rates = at::logspace(-3, 1.2, heads.values);
    qkv = leaf(noise({2, length, heads.qkv_width()}, 1).to(dtype));
    log_decay = leaf(noise({2, length, heads.values}, 2).abs_().mul_(rates).neg_());
    beta = leaf(noise({2, length, heads.values}, 3).sigmoid_());
    decay = log_decay.exp() *
            positions_with_restarts(length).add(at::tensor({1, 0}).unsqueeze(1)).gt(0).unsqueeze(2);
    first_state = noise({2, heads.values, heads.key_size, heads.value_size}, 4).to(at::kDouble);
    gradient = noise({2, length, heads.value_width()}, 5).to(dtype).to(at::kDouble);
    std::tie(output, last_state) = textbook_delta_rule({heads, qkv, decay, beta}, first_state);
    output.backward(gradient);
  }

  NamedTensors expected() const {
    return {{"output", output},
            {"last state", last_state},
            {"qkv", qkv.grad()},
            {"log decay", log_decay.grad()},
            {"beta", beta.grad()}};
  }

  NamedTensors run(Kernels kernels, at::Device device, at::ScalarType dtype) const {
    const at::ScalarType wide = dtype == at::kDouble ? dtype : at::kFloat;
    const DeltaRuleInput input{heads, qkv.detach().to(device, dtype),
                               decay.detach().to(device, wide), beta.detach().to(device, wide)};
    const at::Tensor first = first_state.to(device, wide);
    const DeltaRuleOutput result = delta_rule(kernels, input, first);
    const DeltaRuleGradients of =
        delta_rule_backward(kernels, gradient.to(device, dtype), input, first);
    return {{"output", result.output},
            {"last state", result.last_state},
            {"qkv", of.qkv},
            {"log decay", of.log_decay},
            {"beta", of.beta}};
  }

  DeltaHeads heads;
  at::Tensor qkv, log_decay, beta, decay, first_state, gradient, output, last_state;
};

TEST(DeltaRule, InDoubleTheChunkedFormIsTheRecurrence) {
  for (const int64_t length : {1, 7, 64, 65, 150}) {
    const DeltaRuleCase one({2, 4, 5, 7}, length, at::kDouble);
    const NamedTensors expected = one.expected();
    for (const auto& [name, actual] : one.run(Kernels::reference(), at::kCPU, at::kDouble))
      EXPECT_LT(distance(actual, expected.at(name)), 1e-12 * norm_of(actual)) << name << length;
  }
}

TEST_P(Kernel, DeltaRule) {
  for (const auto& [heads, length] : {std::pair<DeltaHeads, int64_t>{{2, 4, 5, 7}, 150},
                                      {{1, 3, 16, 40}, 65},
                                      {{1, 2, 144, 80}, 20},
                                      {{2, 2, 8, 8}, 1}}) {
    const DeltaRuleCase one(heads, length, dtype());
    const NamedTensors expected = one.expected();
    // With bfloat16 operands, a GPU multiplies in TF32.
    const bool rounds = form() == Form::gpu && dtype() == at::kBFloat16;
    for (const auto& [name, actual] : one.run(kernels(), device(), dtype()))
      EXPECT_TRUE(matches(rounds ? actual.to(dtype()) : actual, expected.at(name)))
          << name << length;
  }
}

// As context ranks use it: the second piece's first state follows from the first one's map.
TEST_P(Kernel, DeltaRuleGivesWhatASequenceDoesToAnyState) {
  const DeltaRuleCase one({1, 2, 20, 6}, 70, dtype());
  const at::Tensor first = one.first_state.to(device(), at::kFloat);
  const auto floats = [](const at::Tensor& gates) {
    return gates.detach().to(device(), at::kFloat);
  };
  at::Tensor last;
  delta_rule(
      kernels(),
      {one.heads, one.qkv.detach().to(device(), dtype()), floats(one.decay), floats(one.beta)}, {},
      [&](const StateMap& map) { return last = map.transition.matmul(first) + map.offset; });
  EXPECT_TRUE(matches(last.to(dtype()), one.last_state));
}

TEST_P(Kernel, CausalConv) {
  constexpr int64_t kLength = 70;
  for (const auto& [width, taps] : {std::pair<int64_t, int64_t>{37, 4}, {64, 1}, {1032, 4}}) {
    for (const bool has_history : {false, true}) {
      const at::Tensor positions =
          positions_with_restarts(kLength).add_(at::tensor({has_history ? 2 : 0, 0}).unsqueeze(1));
      const at::Tensor projected = operand({2, kLength, width + 8}, 1);
      const at::Tensor history = operand({2, taps - 1, width}, 2);
      const CausalConvArgs args{projected.narrow(2, 0, width), operand({width, 1, taps}, 3),
                                positions.to(device()), has_history ? history : at::Tensor()};
      const at::Tensor gradient = operand({2, kLength, width}, 4);
      const std::array leaves{exact(args.input), exact(args.weight), exact(history)};
      const at::Tensor windows = at::cat({leaves[2], leaves[0]}, 1).unfold(1, taps, 1);
      const at::Tensor sees = positions.view({2, -1, 1, 1}).ge(at::arange(taps).flip(0));
      const at::Tensor y = at::silu((windows * sees * leaves[1].squeeze(1)).sum(3));
      y.backward(exact(gradient));

      EXPECT_TRUE(matches(causal_conv(kernels(), args), y));
      const at::Tensor of_input = at::zeros_like(projected).narrow(2, 0, width);
      const CausalConvGradients of = causal_conv_backward(kernels(), gradient, args, of_input);
      EXPECT_TRUE(matches(of_input, leaves[0].grad()));
      EXPECT_TRUE(agree(of.weight, leaves[1].grad()));
      if (has_history && taps > 1) {
        EXPECT_TRUE(matches(of.history, leaves[2].grad()));
      }
    }
  }
}

TEST_P(Kernel, GatedNorm) {
  constexpr int64_t kTokens = 23;
  for (const int64_t size : kWidths) {
    const at::Tensor projected = operand({kTokens, 8 + 3 * size}, 1);
    const GatedNormArgs args{operand({kTokens, 3 * size}, 2), projected.slice(1, 8),
                             operand({size}, 3), 1e-3};
    const at::Tensor gradient = operand({kTokens, 3 * size}, 4);
    const std::array leaves{exact(args.input), exact(args.gates), exact(args.weight)};
    const at::Tensor y =
        at::rms_norm(leaves[0].view({kTokens, 3, size}), size, leaves[2], 1e-3).flatten(1) *
        at::silu(leaves[1]);
    y.backward(exact(gradient));

    EXPECT_TRUE(matches(gated_norm(kernels(), args), y));
    const at::Tensor of_gates = at::zeros_like(projected).slice(1, 8);
    EXPECT_TRUE(agree(gated_norm_backward(kernels(), gradient, args, of_gates), leaves[2].grad()));
    EXPECT_TRUE(matches(gradient, leaves[0].grad()));
    EXPECT_TRUE(matches(of_gates, leaves[1].grad()));
  }
}

TEST_P(Kernel, RotateTailsMultipliesByAUnitComplexNumber) {
  const std::vector<double> frequencies{1, 0.3, 0.01};
  const at::Tensor positions = at::arange(9).mul_(5).remainder_(16);
  const RopeArgs rope{rotary_table(16, frequencies, 1, device()), positions.to(device()), 5};
  const at::Tensor angles = positions.outer(at::tensor(frequencies)).unsqueeze(1);
  for (const bool interleaves : {false, true}) {
    for (const RopeDirection direction : {RopeDirection::forward, RopeDirection::backward}) {
      const at::Tensor rows = operand({9, 30}, 1).narrow(1, 0, 22);
      const at::Tensor expected = exact(rows).detach();
      const at::Tensor tails = expected.unflatten(1, {2, 11}).slice(2, 5);
      const at::Tensor pairs =
          interleaves ? tails.unflatten(2, {3, 2}) : tails.unflatten(2, {2, 3}).mT();
      const at::Tensor turn =
          at::polar(at::ones_like(angles), angles * static_cast<int>(direction));
      pairs.copy_(at::view_as_real(at::view_as_complex(pairs.contiguous()) * turn));
      rotate_tails(kernels(), rows, rope, interleaves, direction);
      EXPECT_TRUE(matches(rows, expected));
    }
  }
}

}  // namespace
}  // namespace braid::test
