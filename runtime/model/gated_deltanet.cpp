#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>

#include <map>

#include "kernels/deltanet/causal_conv.h"
#include "kernels/deltanet/gated_norm.h"
#include "parallel/context/zigzag_recurrence.h"
#include "runtime/model/attention.h"

namespace braid {
namespace {

// Linear attention by the gated delta rule, as in Qwen3-Next. It starts afresh wherever a token's
// position is 0. Backward recomputes the convolution and the chunks' states.
class GatedDeltaNet final : public Attention {
 public:
  GatedDeltaNet(const Architecture& model, const DeltaNetParameters& net,
                const LayerContext& context)
      : heads_(net.heads.split(context.mesh.tensor().size())),
        qkvz_(net.qkvz, context),
        gates_(net.gates, LocalLoraLinear::Tokens::local, context),
        conv_(context.parameters.declare(net.conv.weight)),
        a_log_(context.parameters.declare(net.a_log.weight)),
        dt_bias_(context.parameters.declare(net.dt_bias.weight)),
        norm_(context.parameters.declare(net.norm.weight)),
        output_(net.output, context),
        taps_(model.deltanet.taps),
        eps_(model.norm_eps),
        region_(context),
        zigzag_(context.mesh.context()),
        kernels_(context.kernels) {}

  Epilogue gradient_epilogue() const override { return output_.gradient_epilogue(); }

  at::Tensor forward(const at::Tensor& input, const Batch& batch, Saved& saved) const override {
    saved.input = input;
    Inner& inner = saved.inner.emplace<Inner>(project(input, batch));
    inner.history = zigzag_.history(qkv_of(inner.projected), taps_ - 1);
    {
      const DeltaRuleOutput result =
          delta_rule(kernels_, rule_input(inner), {}, zigzag_.state_passing(/*is_reversed=*/false));
      inner.first_state = result.first_state;
      inner.mixed = result.output;
    }
    return output_.forward(make_proj_input(inner, batch), batch, saved.output_linear);
  }

  at::Tensor backward(const at::Tensor& gradient, const Batch& batch,
                      const Saved& saved) const override {
    const auto& inner = std::any_cast<const Inner&>(saved.inner);
    const auto proj_input = [&] { return make_proj_input(inner, batch); };
    at::Tensor of_mixed = output_backward(output_, gradient, batch, saved, proj_input);
    const at::Tensor of_projected = inner.projected.new_empty(inner.projected.sizes());
    norm_.add_gradient(
        gated_norm_backward(kernels_, of_mixed, norm_args(inner), z_of(of_projected)));
    Arriving of_gates = region_.reduce(
        mixing_backward(std::exchange(of_mixed, {}).view_as(inner.mixed), inner, of_projected));

    const at::Tensor tokens = saved.input.flatten(0, -2);
    const at::Tensor dgrad = qkvz_.backward(
        apply_epilogue(kernels_, of_projected.flatten(0, 1), qkvz_.gradient_epilogue()), batch,
        {apply_epilogue(kernels_, tokens, qkvz_.input_epilogue()), inner.lora_hidden});
    return gates_.backward(of_gates.get(), tokens, batch, dgrad).view_as(saved.input);
  }

  // Sequences with equally many new tokens run together.
  at::Tensor extend(const at::Tensor& input, const Batch& batch,
                    const BlockCache& cache) const override {
    Inner all = project(input, batch);
    all.mixed = input.new_empty({1, input.size(1), heads_.value_width()});
    std::map<int64_t, std::vector<Member>> by_length;
    int64_t first = 0;
    for (const RecurrentSequence& sequence : cache.recurrent) {
      by_length[sequence.query_len].push_back({&sequence, first});
      first += sequence.query_len;
    }
    for (const auto& [length, members] : by_length) extend_together(all, members, length);
    LinearSaved unused;
    return output_.forward(make_proj_input(all, batch), batch, unused);
  }

 private:
  // Its tensors are [sequences, length, ...], but for the first and those before a sequence.
  struct Inner {
    at::Tensor lora_hidden;
    at::Tensor projected;
    at::Tensor gate_logits;  // float, and ends in [2, values]
    at::Tensor positions;
    at::Tensor history;
    at::Tensor first_state;
    at::Tensor mixed;  // the delta rule's output
  };

  struct Member {
    const RecurrentSequence* sequence;
    int64_t first_row;
  };

  at::Tensor qkv_of(const at::Tensor& projected) const {
    return projected.narrow(2, 0, heads_.qkv_width());
  }
  at::Tensor z_of(const at::Tensor& projected) const {
    return projected.flatten(0, 1).slice(1, heads_.qkv_width());
  }
  // This rank's part of all the heads' [tokens, 2 * values].
  at::Tensor own_gates(const at::Tensor& all) const {
    return all.unflatten(1, {2, -1, heads_.values}).select(2, region_.group().rank());
  }

  Inner project(const at::Tensor& input, const Batch& batch) const {
    const at::Tensor tokens = input.flatten(0, -2);
    const Shape grid{zigzag_.sequences(batch.positions.size(0)), -1};
    Arriving logits = region_.gather_to_keep(gates_.forward(tokens, batch));
    LinearSaved linear;
    const at::Tensor projected =
        qkvz_.forward(apply_epilogue(kernels_, tokens, qkvz_.input_epilogue()), batch, linear);
    return {linear.lora_hidden, projected.unflatten(0, grid),
            own_gates(logits.get()).to(at::kFloat).contiguous().unflatten(0, grid),
            batch.positions.view(grid)};
  }

  at::Tensor time_logits(const Inner& inner) const {
    return inner.gate_logits.select(2, 1).add(dt_bias_.weight());
  }
  at::Tensor decay_rates() const { return a_log_.weight().to(at::kFloat).exp().neg_(); }

  CausalConvArgs conv_args(const Inner& inner) const {
    return {qkv_of(inner.projected), conv_.weight(), inner.positions, inner.history};
  }

  DeltaRuleInput rule_input(const Inner& inner) const {
    const at::Tensor decay = at::softplus(time_logits(inner)).mul_(decay_rates()).exp_();
    return {heads_, causal_conv(kernels_, conv_args(inner)),
            decay.mul_(inner.positions.gt(0).unsqueeze(2)).contiguous(),
            inner.gate_logits.select(2, 0).sigmoid().contiguous()};
  }

  GatedNormArgs norm_args(const Inner& inner) const {
    return {inner.mixed.flatten(0, 1), z_of(inner.projected), norm_.weight(), eps_};
  }

  at::Tensor make_proj_input(const Inner& inner, const Batch& batch) const {
    const at::Tensor normed = gated_norm(kernels_, norm_args(inner));
    return apply_epilogue(kernels_, normed.unflatten(0, batch.positions.sizes()),
                          output_.input_epilogue());
  }

  // Writes the gradients of Q, K and V to `of_projected`, and returns this rank's term of all the
  // heads' gate logits'.
  at::Tensor mixing_backward(const at::Tensor& of_mixed, const Inner& inner,
                             const at::Tensor& of_projected) const {
    const DeltaRuleGradients of =
        delta_rule_backward(kernels_, of_mixed, rule_input(inner), inner.first_state,
                            zigzag_.state_passing(/*is_reversed=*/true));
    const CausalConvGradients of_conv =
        causal_conv_backward(kernels_, of.qkv, conv_args(inner), qkv_of(of_projected));
    conv_.add_gradient(of_conv.weight);
    zigzag_.history_backward(of_conv.history, qkv_of(of_projected));

    const at::Tensor logits = time_logits(inner).flatten(0, 1);
    const at::Tensor of_steps = of.log_decay.flatten(0, 1).mul_(decay_rates());
    a_log_.add_gradient(at::softplus(logits).mul_(of_steps).sum(0));
    const at::Tensor of_time = of_steps.mul_(logits.sigmoid());
    dt_bias_.add_gradient(of_time.sum(0));
    const at::Tensor of_beta =
        at::sigmoid_backward(of.beta, inner.gate_logits.select(2, 0).sigmoid());
    at::Tensor all =
        of_mixed.new_zeros({logits.size(0), 2 * heads_.values * region_.group().size()});
    own_gates(all).copy_(at::stack({of_beta.flatten(0, 1), of_time}, 1));
    return all;
  }

  void extend_together(const Inner& all, const std::vector<Member>& members, int64_t length) const {
    const auto of_each = [&](const auto& part) {
      std::vector<at::Tensor> parts(members.size());
      std::ranges::transform(members, parts.begin(), part);
      return parts;
    };
    const auto rows = [&](const at::Tensor& tensor) {
      return of_each([&](Member one) { return tensor[0].narrow(0, one.first_row, length); });
    };
    const auto states = [&](RecurrentState RecurrentSequence::* when,
                            at::Tensor RecurrentState::* part) {
      return of_each([&](Member one) { return (one.sequence->*when).*part; });
    };
    const Inner group{
        .projected = at::stack(rows(all.projected)),
        .gate_logits = at::stack(rows(all.gate_logits)),
        .positions = at::stack(rows(all.positions)),
        .history = at::stack(states(&RecurrentSequence::before, &RecurrentState::history))};
    const DeltaRuleOutput result =
        delta_rule(kernels_, rule_input(group),
                   at::stack(states(&RecurrentSequence::before, &RecurrentState::state)));
    const at::Tensor inputs = at::cat({group.history, qkv_of(group.projected)}, 1);
    at::_foreach_copy_(rows(all.mixed), result.output.unbind());
    at::_foreach_copy_(states(&RecurrentSequence::after, &RecurrentState::state),
                       result.last_state.unbind());
    at::_foreach_copy_(states(&RecurrentSequence::after, &RecurrentState::history),
                       inputs.slice(1, length).unbind());
  }

  DeltaHeads heads_;  // this rank's
  LoraColumnLinear qkvz_;
  LocalLoraLinear gates_;
  const Parameter& conv_;
  const Parameter& a_log_;
  const Parameter& dt_bias_;
  const Parameter& norm_;
  LoraRowLinear output_;
  int64_t taps_;
  double eps_;
  SequenceParallelRegion region_;
  ZigzagRecurrence zigzag_;
  Kernels kernels_;
};

}  // namespace

std::unique_ptr<Attention> make_attention(const Architecture& model, const DeltaNetParameters& net,
                                          const RotaryTables& /*rotary*/,
                                          const LayerContext& context) {
  return std::make_unique<GatedDeltaNet>(model, net, context);
}

}  // namespace braid
