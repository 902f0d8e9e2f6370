#include "runtime/plan/cost/attention_core.h"
#include "runtime/plan/cost/sublayer.h"

namespace braid::cost {
namespace {

// Of LatentAttention. Its linears are any q_down, and then q, kv_down, kv_up and the output.
class ExactLatentAttention final : public Sublayer {
 public:
  using Sublayer::Sublayer;

  int64_t operand() const override { return load_.element(); }
  bool needs_input() const override { return true; }

  Tensor forward(Saved& saved, bool /*needs_output*/) override {
    project(saved);
    core_->forward(saved.others);
    saved.inputs.push_back(cast_for(output_, saved.others.back()));
    Tensor output = lora_forward(sim_, output_, saved.lora_hidden);
    if (!output_.needs_input()) saved.inputs.back() = nullptr;
    return output;
  }

  Tensor backward(const Tensor& output_gradient, Saved saved) override {
    AsyncTensor kv = core_->send_kv();
    Tensor gradient = lora_backward(sim_, output_, output_gradient,
                                    saved.inputs[1] ? saved.inputs[1] : saved.others.back());
    // The core's three gradients are freed one by one.
    core_->backward(std::move(kv));
    Tensor of_kv = sim_.allocate(token_bytes(kv_width_));
    gradient = sim_.allocate(token_bytes(q_.outputs));
    Tensor from_queries =
        lora_backward(sim_, q_, gradient, has_q_latent_ ? saved.others[1] : saved.inputs[0]);
    if (has_q_latent_)
      from_queries = local_linear(sim_, linears_[0], load_.local_tokens(), Pass::backward);
    gradient = nullptr;

    AsyncTensor of_rope_keys = sim_.sum(sim_.allocate(token_bytes(rope_)), rope_);
    gradient = sim_.allocate(token_bytes(kv_.outputs));
    sim_.memory_kernel(2 * token_bytes(kv_width_ + heads_.queries * rope_));
    of_kv = nullptr;
    const Tensor of_latent = lora_backward(sim_, kv_, gradient, saved.others[0]);
    sim_.get(of_rope_keys);
    gradient = sim_.allocate(local_bytes(kv_down_.outputs));
    return local_linear(sim_, kv_down_, load_.local_tokens(), Pass::backward);
  }

 private:
  int64_t local_bytes(int64_t width) const {
    return load_.local_tokens() * width * load_.element();
  }

  Tensor cast_for(const Linear& linear, const Tensor& input) {
    return linear.operand(load_) > 1 ? input : sim_.allocate(load_.tokens() * linear.inputs);
  }

  // Returns the normalised latent, and saves the norm's input.
  Tensor make_latent(const Linear& down, const Linear& up, std::vector<Tensor>& saved) {
    const Tensor projected = local_linear(sim_, down, load_.local_tokens(), Pass::forward);
    saved.push_back(down.outputs == up.inputs ? projected : sim_.allocate(local_bytes(up.inputs)));
    saved.push_back(sim_.allocate(2 * kFloatBytes * load_.local_tokens()));
    sim_.memory_kernel(4 * local_bytes(up.inputs));
    return sim_.allocate(load_.local_tokens() * up.inputs * up.operand(load_));
  }

  // The first two that it saves are the up projections' inputs.
  void project(Saved& saved) {
    saved.others.assign(2, nullptr);
    const Tensor latent = make_latent(kv_down_, kv_, saved.others);
    const Tensor local_rope_keys = sim_.allocate(local_bytes(rope_));
    AsyncTensor rope_keys = gather_narrow(sim_, rope_, local_rope_keys);
    saved.others.push_back(sim_.allocate(token_bytes(q_.outputs + kv_width_)));
    {
      const Tensor input = has_q_latent_ ? make_latent(linears_[0], q_, saved.others) : nullptr;
      lora_forward(sim_, q_, saved.lora_hidden);
      if (q_.needs_input()) saved.others[1] = input;
    }
    sim_.get(rope_keys);
    lora_forward(sim_, kv_, saved.lora_hidden);
    if (kv_.needs_input()) saved.others[0] = latent;
    sim_.memory_kernel(2 * token_bytes(q_.outputs + kv_width_ + heads_.queries * rope_));
  }

  bool has_q_latent_ = linears_.size() > 4;
  const Linear& q_ = linears_[linears_.size() - 4];
  const Linear& kv_down_ = linears_[linears_.size() - 3];
  const Linear& kv_ = linears_[linears_.size() - 2];
  const Linear& output_ = linears_.back();
  AttentionOp op_ = model_.attention(0).local_op(load_.topology.tensor);
  GqaHeads heads_ = op_.heads;
  int64_t rope_ = model_.rotary_size();
  int64_t kv_width_ = heads_.keys * (heads_.size + heads_.value_size);
  std::unique_ptr<AttentionCore> core_ = AttentionCore::of(op_, sim_);
};

}  // namespace

std::unique_ptr<Sublayer> exact_latent_attention(const std::vector<Linear>& linears,
                                                 RankSimulator& sim) {
  return std::make_unique<ExactLatentAttention>(linears, sim);
}

}  // namespace braid::cost
