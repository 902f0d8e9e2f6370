#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/eye.h>

#include "kernels/deltanet/chunked_delta_rule.h"
#include "utils/integers.h"

namespace braid {
namespace {

at::Tensor row_dots(const at::Tensor& a, const at::Tensor& b) {
  return a.mul(b).sum(-1, /*keepdim=*/true);
}

// Of I + `lower`, whose diagonal and upper part are not read: by forward substitution.
at::Tensor invert_unit_lower(const at::Tensor& lower) {
  at::Tensor inverse = at::eye(lower.size(-1), lower.options()).expand_as(lower).clone();
  for (int64_t i = 1; i < lower.size(-1); ++i) {
    const at::Tensor factors = lower.select(-2, i).narrow(-1, 0, i).unsqueeze(-1);
    inverse.select(-2, i).sub_(factors.mul(inverse.narrow(-2, 0, i)).sum(-2));
  }
  return inverse;
}

// Its tensors are [sequences, values, chunks, chunk, columns].
class ReferenceDeltaRule final : public ChunkedDeltaRule {
 public:
  explicit ReferenceDeltaRule(const DeltaRuleInput& input) : input_(input) {}

  Recurrences prepare(const at::Tensor& gradient) const override {
    const at::Tensor updates = t_.matmul(beta_.mul(v_));
    const at::Tensor states =
        updates.new_empty({v_.size(0), v_.size(1), v_.size(2), heads_.key_size, v_.size(4)});
    Recurrences both{{t_.matmul(k_.unit.mul(beta_.mul(gamma_).neg_())), w_.mul(k_.unit),
                      gamma_.narrow(3, -1, 1), updates, states}};
    if (!gradient.defined()) return both;
    const at::Tensor d_out = by_chunk(gradient, heads_.values);
    both.reverse = both.forward.reversed(d_.mul(qk_).mT().matmul(d_out),
                                         q_.unit.mT().matmul(gamma_.mul(d_out)));
    return both;
  }

  void scan(const Recurrence& all, const at::Tensor& state, bool records) const override {
    const int64_t chunks = all.read.size(2);
    for (int64_t n = 0; n < chunks; ++n) {
      const auto own = [&](const at::Tensor& tensor) {
        return tensor.select(2, all.is_reversed ? chunks - 1 - n : n);
      };
      const at::Tensor updates = own(all.read).matmul(state);
      if (all.updates.defined()) updates.add_(own(all.updates));
      const at::Tensor next = own(all.write).mT().matmul(updates).addcmul_(own(all.decay), state);
      if (all.is_reversed && all.states.defined()) next.add_(own(all.states));
      if (records) {
        own(all.updates).copy_(updates);
        own(all.states).copy_(state);
      }
      state.copy_(next);
    }
  }

  at::Tensor output(const Recurrence& forward) const override {
    const at::Tensor result =
        q_.unit.matmul(forward.states).mul_(gamma_).add_(d_.mul(qk_).matmul(forward.updates));
    return by_token(result).flatten(2).to(input_.qkv.scalar_type()).contiguous();
  }

  DeltaRuleGradients gradients(const at::Tensor& gradient,
                               const Recurrences& recorded) const override {
    const auto& [forward, reverse] = recorded;
    const at::Tensor d_out = by_chunk(gradient, heads_.values);
    const at::Tensor dx = t_.mT().matmul(reverse.updates);
    const at::Tensor d_qk = d_out.matmul(forward.updates.mT()).mul_(d_);
    const at::Tensor d_lower = dx.matmul(forward.updates.mT()).mul_(d_).neg_().tril(-1);
    const at::Tensor d_kk = beta_.mul(d_lower);
    const at::Tensor dq = d_out.matmul(forward.states.mT()).mul_(gamma_);
    const at::Tensor recalled = dx.matmul(forward.states.mT()).mul_(gamma_);
    const at::Tensor dk = forward.updates.matmul(reverse.states.mT()).mul_(w_);

    const at::Tensor d_beta =
        row_dots(dx, v_).sub_(row_dots(k_.unit, recalled)).add_(row_dots(d_lower, kk_));
    const at::Tensor of_log_gamma =
        row_dots(q_.unit, dq).sub_(row_dots(k_.unit, recalled).mul_(beta_));
    of_log_gamma.narrow(3, -1, 1).addcmul_(
        forward.decay, row_dots(forward.states, reverse.states).sum(3, /*keepdim=*/true));
    const at::Tensor of_log_d = d_qk.mul(qk_).addcmul_(d_kk, kk_);
    of_log_d.narrow(3, -1, 1).add_(row_dots(k_.unit, dk).mT());
    const at::Tensor from_here_on = v_.new_ones({chunk_, chunk_}).triu();
    const at::Tensor d_log_decay =
        from_here_on.matmul(of_log_d).tril(-1).sum(4, true).add_(from_here_on.matmul(of_log_gamma));

    dq.add_(d_qk.matmul(k_.unit));
    dk.sub_(recalled.mul(beta_)).add_(d_qk.mT().matmul(q_.unit));
    dk.add_(d_kk.add(d_kk.mT()).matmul(k_.unit));
    const at::Tensor d_qkv = at::cat(
        {through_norm(q_, dq), through_norm(k_, dk), by_token(dx.mul(beta_)).flatten(2)}, 2);
    return {d_qkv.to(input_.qkv.scalar_type()), by_token(d_log_decay).flatten(2).contiguous(),
            by_token(d_beta).flatten(2).contiguous()};
  }

 private:
  struct Normalized {
    at::Tensor unit;  // its rows have the norm `length`
    at::Tensor scales;
    double length;
  };

  // From [sequences, length, heads * size], with each key head repeated for its value heads.
  at::Tensor by_chunk(const at::Tensor& rows, int64_t heads, double padding = 0) const {
    const int64_t more = round_up(length_, chunk_) - length_;
    const at::Tensor padded =
        at::constant_pad_nd(rows.to(input_.beta.scalar_type()), {0, 0, 0, more}, padding);
    return padded.reshape({rows.size(0), -1, chunk_, heads, 1, rows.size(2) / heads})
        .expand({-1, -1, -1, -1, heads_.values / heads, -1})
        .flatten(3, 4)
        .permute({0, 3, 1, 2, 4});
  }
  // To [sequences, length, values, size].
  at::Tensor by_token(const at::Tensor& chunks) const {
    return chunks.flatten(2, 3).narrow(2, 0, length_).transpose(1, 2);
  }

  Normalized normalized(int64_t first_column, double length) const {
    const at::Tensor x =
        by_chunk(input_.qkv.narrow(2, first_column, heads_.key_width()), heads_.keys);
    const at::Tensor scales = row_dots(x, x).add_(kDeltaNormEps).rsqrt_().mul_(length);
    return {x.mul(scales), scales, length};
  }
  at::Tensor through_norm(const Normalized& y, const at::Tensor& dy) const {
    const at::Tensor slopes = row_dots(y.unit, dy).div_(y.length * y.length);
    const at::Tensor dx = by_token(dy.sub(y.unit.mul(slopes)).mul_(y.scales));
    return dx.unflatten(2, {heads_.keys, -1}).sum(3).flatten(2);
  }

  at::Tensor pairwise_decays() const {
    const at::Tensor ones = v_.new_ones({chunk_, chunk_});
    return alpha_.mul(ones.tril(-1)).add_(ones.triu()).cumprod(3).tril();
  }

  const DeltaRuleInput& input_;
  DeltaHeads heads_ = input_.heads;
  int64_t length_ = input_.qkv.size(1);
  int64_t chunk_ = std::min(length_, kDeltaChunk);
  Normalized q_ = normalized(0, 1 / std::sqrt(heads_.key_size));
  Normalized k_ = normalized(heads_.key_width(), 1);
  at::Tensor v_ = by_chunk(input_.qkv.slice(2, 2 * heads_.key_width()), heads_.values);
  at::Tensor alpha_ = by_chunk(input_.decay, heads_.values, 1);
  at::Tensor beta_ = by_chunk(input_.beta, heads_.values);
  at::Tensor gamma_ = alpha_.cumprod(3);
  at::Tensor d_ = pairwise_decays();
  at::Tensor w_ = d_.narrow(3, -1, 1).mT();
  at::Tensor kk_ = k_.unit.matmul(k_.unit.mT());
  at::Tensor qk_ = q_.unit.matmul(k_.unit.mT());
  at::Tensor t_ = invert_unit_lower(kk_.mul(d_).mul_(beta_));
};

}  // namespace

std::unique_ptr<ChunkedDeltaRule> ChunkedDeltaRule::in_reference_form(const DeltaRuleInput& input) {
  return std::make_unique<ReferenceDeltaRule>(input);
}

}  // namespace braid
