#include "kernels/deltanet/delta_rule.h"

#include "kernels/deltanet/chunked_delta_rule.h"
#include "kernels/profiler.h"

namespace braid {
namespace {

std::unique_ptr<ChunkedDeltaRule> chunked_form(Kernels kernels, const DeltaRuleInput& input) {
  return kernels.is_fused() ? ChunkedDeltaRule::in_fused_form(kernels, input)
                            : ChunkedDeltaRule::in_reference_form(input);
}

at::Tensor zero_state(const Recurrence& recurrence, int64_t columns) {
  const at::Tensor& read = recurrence.read;
  return read.new_zeros({read.size(0), read.size(1), read.size(4), columns});
}

at::Tensor unpadded(const at::Tensor& state, int64_t rows, int64_t columns) {
  return state.narrow(2, 0, rows).narrow(3, 0, columns);
}

StateMap state_map(const ChunkedDeltaRule& form, const Recurrence& recurrence, DeltaHeads heads) {
  const at::Tensor offset = zero_state(recurrence, recurrence.updates.size(4));
  form.scan(recurrence, offset, /*records=*/false);

  Recurrence homogeneous = recurrence;
  homogeneous.updates = homogeneous.states = at::Tensor();
  const at::Tensor transition = zero_state(recurrence, recurrence.read.size(4));
  transition.diagonal(0, 2, 3).fill_(1);
  form.scan(homogeneous, transition, /*records=*/false);
  return {unpadded(transition, heads.key_size, heads.key_size),
          unpadded(offset, heads.key_size, heads.value_size)};
}

// Returns the last state.
at::Tensor record_scan(const ChunkedDeltaRule& form, const Recurrence& recurrence, DeltaHeads heads,
                       const at::Tensor& first_state) {
  const at::Tensor state = zero_state(recurrence, recurrence.updates.size(4));
  at::Tensor real = unpadded(state, heads.key_size, heads.value_size);
  if (first_state.defined()) real.copy_(first_state);
  form.scan(recurrence, state, /*records=*/true);
  return real;
}

// One token of each sequence, as in decoding, for which a chunk would be nearly all padding.
DeltaRuleOutput recurrent_step(const DeltaRuleInput& input, const at::Tensor& first_state) {
  const DeltaHeads heads = input.heads;
  const int64_t sequences = input.qkv.size(0);
  const at::Tensor qkv = input.qkv.to(first_state.scalar_type());
  const at::Tensor both =
      qkv.narrow(2, 0, 2 * heads.key_width()).reshape({sequences, 2, heads.keys, 1, 1, -1});
  const at::Tensor unit = both.mul(both.square().sum(-1, true).add_(kDeltaNormEps).rsqrt_());
  const at::Tensor keys = unit.select(1, 1);
  const auto by_head = [&](const at::Tensor& tensor, int64_t rows) {
    return tensor.reshape({sequences, heads.keys, heads.values / heads.keys, rows, -1});
  };
  const at::Tensor state = by_head(first_state, heads.key_size).mul(by_head(input.decay, 1));
  const at::Tensor error = by_head(qkv.slice(2, 2 * heads.key_width()), 1).sub(keys.matmul(state));
  state.addcmul_(keys.mT(), error.mul(by_head(input.beta, 1)));
  const at::Tensor output = unit.select(1, 0).matmul(state).div_(std::sqrt(heads.key_size));
  return {output.view({sequences, 1, -1}).to(input.qkv.scalar_type()), first_state,
          state.flatten(1, 2)};
}

// Of the recurrence: reading the state twice, and writing it.
double delta_rule_flops(const DeltaRuleInput& input) {
  return 6 *
         static_cast<double>(input.beta.numel() * input.heads.key_size * input.heads.value_size);
}

}  // namespace

DeltaRuleOutput delta_rule(Kernels kernels, const DeltaRuleInput& input,
                           const at::Tensor& first_state, const StatePassing& passing) {
  const ProfileScope scope(kernels, OpKind::attention);
  scope.add_flops(delta_rule_flops(input));
  if (input.qkv.size(1) == 1 && first_state.defined()) return recurrent_step(input, first_state);
  const std::unique_ptr<ChunkedDeltaRule> form = chunked_form(kernels, input);
  const Recurrence forward = form->prepare({}).forward;
  DeltaRuleOutput result;
  result.first_state = passing ? passing(state_map(*form, forward, input.heads)) : first_state;
  result.last_state = record_scan(*form, forward, input.heads, result.first_state);
  result.output = form->output(forward);
  scope.add_tensors(input.qkv, result.output);
  return result;
}

DeltaRuleGradients delta_rule_backward(Kernels kernels, const at::Tensor& gradient,
                                       const DeltaRuleInput& input, const at::Tensor& first_state,
                                       const StatePassing& passing) {
  const ProfileScope scope(kernels, OpKind::attention);
  scope.add_flops(2 * delta_rule_flops(input));
  scope.add_tensors(gradient, input.qkv, input.qkv);
  const std::unique_ptr<ChunkedDeltaRule> form = chunked_form(kernels, input);
  const Recurrences both = form->prepare(gradient);
  record_scan(*form, both.forward, input.heads, first_state);
  record_scan(*form, both.reverse, input.heads,
              passing ? passing(state_map(*form, both.reverse, input.heads)) : at::Tensor());
  return form->gradients(gradient, both);
}

}  // namespace braid
