#include <charconv>
#include <utility>

#include "runtime/plan/cost/attention_core.h"
#include "runtime/plan/cost/sublayer.h"

namespace braid::cost {
namespace {

// Of GqaAttention, with SharedKvHeads and the QK norms.
class ExactAttention final : public Sublayer {
 public:
  ExactAttention(std::vector<Linear> linears, RankSimulator& sim, AttentionSpec spec)
      : Sublayer(std::move(linears), sim), spec_(std::move(spec)) {}

  Tensor forward(Saved& saved, bool needs_output) override {
    Tensor qkv = lora_forward(sim_, linears_.front(), saved.lora_hidden);
    saved.others = {};
    if (spec_.gates_output) {
      saved.others.push_back(sim_.allocate(token_bytes(queries_)));
      qkv = copy_around_gates(projected_);
    }
    if (spec_.qk_norm == QkNormKind::all_heads) {
      saved.others.push_back(sim_.allocate(token_bytes(projected_qk_) + token_floats(2)));
      full_qk_norm();
    }
    if (projected_ < qkv_) qkv = exchange_kv_heads(CommOp::Kind::all_gather, qkv_);
    saved.others.push_back(qkv);
    if (norms_heads_)
      saved.others.push_back(sim_.allocate(token_bytes(queries_ + keys_) + head_floats()));
    if (spec_.rope) sim_.memory_kernel((norms_heads_ ? 3 : 2) * token_bytes(queries_ + keys_));
    core_->forward(saved.others);
    if (spec_.has_sinks) sim_.memory_kernel(2 * token_bytes(queries_));
    saved.inputs.push_back(proj_input(saved));
    Tensor output = needs_output ? lora_forward(sim_, linears_.back(), saved.lora_hidden) : nullptr;
    if (!linears_.back().needs_input()) saved.inputs.back() = nullptr;
    return output;
  }

  Tensor backward(const Tensor& output_gradient, Saved saved) override {
    AsyncTensor kv = core_->send_kv();
    const bool has_input = saved.inputs[1] || !linears_.back().needs_input();
    Tensor gradient = lora_backward(sim_, linears_.back(), output_gradient,
                                    has_input ? saved.inputs[1] : proj_input(saved));
    if (spec_.has_sinks) sim_.memory_kernel(2 * token_bytes(queries_));
    Tensor of_gates;
    if (spec_.gates_output) {
      of_gates = sim_.allocate(token_bytes(queries_));
      sim_.memory_kernel(9 * token_bytes(queries_));
    }
    Tensor parts = core_->backward(std::exchange(kv, {}));
    gradient = join_qkv_gradients(std::exchange(parts, {}));
    of_gates = nullptr;
    return lora_backward(sim_, linears_.front(), gradient, saved.inputs[0]);
  }

 private:
  int64_t head_floats() const { return token_floats((queries_ + keys_) / model_.head_dim); }

  Tensor join_qkv_gradients(const Tensor& /*parts*/) {
    const bool fuses_cast =
        projected_ >= qkv_ && spec_.qk_norm != QkNormKind::all_heads && !spec_.gates_output;
    const int64_t element = fuses_cast ? load_.operand() : load_.element();
    Tensor joined = sim_.allocate(load_.tokens() * qkv_ * element);
    if (norms_heads_) sim_.temporary(head_floats());
    sim_.memory_kernel(load_.tokens() * qkv_ * (load_.element() + element) +
                       (norms_heads_ ? token_bytes(queries_ + keys_) : 0));
    if (projected_ < qkv_) joined = exchange_kv_heads(CommOp::Kind::reduce_scatter, projected_);
    if (spec_.qk_norm == QkNormKind::all_heads) full_qk_norm();
    const int64_t width = linears_.front().outputs;
    if (spec_.gates_output) joined = copy_around_gates(width);
    return !fuses_cast && load_.is_fp8() ? sim_.allocate(load_.tokens() * width) : joined;
  }

  // Takes the gates out of the projection, or puts their gradient in.
  Tensor copy_around_gates(int64_t width) {
    const Tensor part = sim_.allocate(token_bytes(width - projected_ + queries_));
    sim_.memory_kernel(2 * token_bytes(width + 2 * queries_));
    return sim_.allocate(token_bytes(width));
  }

  // In either pass.
  void full_qk_norm() {
    sim_.memory_kernel(4 * token_bytes(projected_qk_));
    sim_.communicate({Axis::tensor, CommOp::Kind::all_reduce, token_floats(2)});
  }

  Tensor exchange_kv_heads(CommOp::Kind kind, int64_t width) {
    const int64_t all_slices = load_.topology.tensor * token_bytes(projected_ - queries_);
    sim_.need_scratch("slices of keys and values", all_slices);
    sim_.communicate({Axis::tensor, kind, all_slices});
    Tensor result = sim_.allocate(token_bytes(width));
    if (kind == CommOp::Kind::all_gather) sim_.temporary(token_bytes(2 * keys_));
    sim_.memory_kernel(2 * token_bytes(width));
    return result;
  }

  Tensor proj_input(const Saved& saved) {
    Tensor output = saved.others.back();
    if (spec_.gates_output) {
      output = sim_.allocate(token_bytes(queries_));
      sim_.memory_kernel(3 * token_bytes(queries_));
    }
    if (linears_.back().operand(load_) > 1) return output;
    sim_.memory_kernel(token_bytes(queries_) + load_.tokens() * queries_);
    return sim_.allocate(load_.tokens() * queries_);
  }

  AttentionSpec spec_;
  bool norms_heads_ = spec_.qk_norm == QkNormKind::each_head;
  std::unique_ptr<AttentionCore> core_ =
      AttentionCore::of(spec_.local_op(load_.topology.tensor), sim_);
  int64_t heads_ = model_.heads / load_.topology.tensor;
  int64_t queries_ = heads_ * model_.head_dim;  // this and those below are local widths
  int64_t keys_ = divide_up(model_.kv_heads, load_.topology.tensor) * model_.head_dim;
  int64_t qkv_ = queries_ + 2 * keys_;
  // Without the gates. It is below qkv_ if tensor ranks share a KV head.
  int64_t projected_ = linears_.front().outputs - (spec_.gates_output ? queries_ : 0);
  int64_t projected_qk_ = (queries_ + projected_) / 2;
};

}  // namespace

std::unique_ptr<Sublayer> exact_attention(const std::string& layer,
                                          const std::vector<Linear>& linears, RankSimulator& sim) {
  int64_t block = 0;
  std::from_chars(layer.data() + layer.rfind('.') + 1, layer.data() + layer.size(), block);
  return std::make_unique<ExactAttention>(linears, sim, sim.load.model.attention(block));
}

}  // namespace braid::cost
