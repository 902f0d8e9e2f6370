#include "runtime/plan/cost/sublayer.h"

namespace braid::cost {
namespace {

// Of GatedDeltaNet and ZigzagRecurrence. Its linears are qkvz, the gates, the convolution's weight
// and the output.
class ExactDeltaNet final : public Sublayer {
 public:
  using Sublayer::Sublayer;

  int64_t operand() const override { return load_.element(); }
  bool needs_input() const override { return true; }

  Tensor forward(Saved& saved, bool /*needs_output*/) override {
    project(saved);
    if (is_split_ && history_ > 0) {
      exchange_tails(CommOp::Kind::all_gather);
      saved.others.push_back(sim_.allocate(sequences_ * history_ * row_bytes()));
    }
    if (is_split_)
      saved.others.push_back(sim_.allocate(state_bytes(heads_.key_size, heads_.value_size)));
    {
      const Tensor input = convolve();
      saved.others.push_back(run_delta_rule(Pass::forward));
    }
    saved.inputs.push_back(proj_input());
    Tensor output = lora_forward(sim_, output_, saved.lora_hidden);
    if (!output_.needs_input()) saved.inputs.back() = nullptr;
    return output;
  }

  Tensor backward(const Tensor& output_gradient, Saved saved) override {
    const bool has_input = saved.inputs[1] || !output_.needs_input();
    Tensor gradient =
        lora_backward(sim_, output_, output_gradient, has_input ? saved.inputs[1] : proj_input());
    const Tensor of_projected = sim_.allocate(token_bytes(linears_[0].outputs));
    sim_.memory_kernel(5 * token_bytes(heads_.value_width()));
    Tensor input = convolve();
    Tensor of_qkv = run_delta_rule(Pass::backward);
    input = nullptr;
    sim_.memory_kernel(5 * token_bytes(heads_.qkv_width()));
    if (is_split_ && history_ > 0) exchange_tails(CommOp::Kind::reduce_scatter);
    gradient = of_qkv = nullptr;

    AsyncTensor of_gates = sim_.sum(sim_.allocate(token_bytes(gates_.outputs)), gates_.outputs);
    gradient = lora_backward(sim_, linears_[0], of_projected, saved.inputs[0]);
    sim_.get(of_gates);
    return local_linear(sim_, gates_, load_.local_tokens(), Pass::backward);
  }

 private:
  static constexpr int64_t kTile = 16;  // what the fused kernels pad to

  int64_t row_bytes() const { return heads_.qkv_width() * load_.element(); }
  int64_t state_bytes(int64_t rows, int64_t columns) const {
    return sequences_ * heads_.values * rows * columns * kFloatBytes;
  }

  void project(Saved& saved) {
    AsyncTensor logits = gather_narrow(
        sim_, gates_.outputs, local_linear(sim_, gates_, load_.local_tokens(), Pass::forward));
    saved.others = {lora_forward(sim_, linears_[0], saved.lora_hidden)};
    sim_.get(logits);
    saved.others.push_back(sim_.allocate(token_floats(2 * heads_.values)));
  }

  void exchange_tails(CommOp::Kind kind) {
    const int64_t all =
        load_.topology.context * sequences_ * std::min(history_, length_) * row_bytes();
    sim_.temporary(2 * all);
    sim_.communicate({Axis::context, kind, all});
  }

  // With the decays and the betas.
  Tensor convolve() {
    sim_.memory_kernel(2 * token_bytes(heads_.qkv_width()));
    return sim_.allocate(token_bytes(heads_.qkv_width()) + token_floats(2 * heads_.values));
  }

  Tensor proj_input() {
    sim_.memory_kernel(3 * token_bytes(heads_.value_width()));
    return sim_.allocate(load_.tokens() * heads_.value_width() * output_.operand(load_));
  }

  // The teams' tiles; or in the reference form, those of all the chunks at once.
  int64_t tile_bytes() const {
    constexpr int64_t kTilesOfEachKind = 7;
    constexpr int64_t kGpuTeams = 264;
    const int64_t tasks = sequences_ * chunks_ * heads_.values;
    const int64_t teams = load_.fuses ? std::min(load_.on_gpu ? kGpuTeams : 1, tasks) : tasks;
    return teams * kTilesOfEachKind * chunk_ * (std::max(key_, value_) + chunk_ + 1) * kFloatBytes;
  }

  // Returns the output, or the gradients.
  Tensor run_delta_rule(Pass pass) {
    const bool is_forward = pass == Pass::forward;
    const int64_t recurrences = is_forward ? 1 : 2;
    const int64_t by_chunk = chunks_ * (state_bytes(chunk_, 2 * key_) +
                                        recurrences * state_bytes(chunk_ + key_, value_));
    const Tensor workspace = sim_.allocate(tile_bytes() + by_chunk);
    if (is_split_) {
      const int64_t map = state_bytes(heads_.key_size, heads_.key_size + heads_.value_size);
      sim_.temporary(state_bytes(key_, key_ + value_) +
                     std::max(state_bytes(chunk_, key_), (load_.topology.context + 2) * map));
      sim_.communicate({Axis::context, CommOp::Kind::all_gather, load_.topology.context * map});
    }
    const Tensor last_state = sim_.allocate(state_bytes(key_, value_));

    // GEMMs with a state, and between a chunk's tokens. On a GPU, TF32 has half of bf16's rate.
    const bool is_tf32 = load_.on_gpu && load_.element() < kFloatBytes;
    const Precision precision = is_tf32 ? Precision::bf16 : Precision::fp32;
    const int64_t count = sequences_ * heads_.values * chunks_ * (is_tf32 ? 2 : 1);
    sim_.gemm(precision, {chunk_, key_, value_}, 0,
              count * ((is_forward ? 3 : 8) + (is_split_ ? 4 : 0)));
    sim_.gemm(precision, {chunk_, chunk_, key_}, 0, count * (is_forward ? 5 : 13));
    sim_.memory_kernel(3 * by_chunk);
    return sim_.allocate(is_forward
                             ? token_bytes(heads_.value_width())
                             : token_bytes(heads_.qkv_width()) + token_floats(2 * heads_.values));
  }

  const Linear& gates_ = linears_[1];
  const Linear& output_ = linears_.back();
  DeltaHeads heads_ = model_.deltanet.heads.split(load_.topology.tensor);
  int64_t history_ = model_.deltanet.taps - 1;
  bool is_split_ = load_.topology.context > 1;
  int64_t sequences_ = load_.samples * (is_split_ ? 2 : 1);
  int64_t length_ = load_.tokens() / sequences_;
  int64_t chunk_ = round_up(std::min(length_, kDeltaChunk), kTile);
  int64_t chunks_ = divide_up(length_, chunk_);
  int64_t key_ = round_up(heads_.key_size, kTile);
  int64_t value_ = round_up(heads_.value_size, kTile);
};

}  // namespace

std::unique_ptr<Sublayer> exact_deltanet(const std::vector<Linear>& linears, RankSimulator& sim) {
  return std::make_unique<ExactDeltaNet>(linears, sim);
}

}  // namespace braid::cost
