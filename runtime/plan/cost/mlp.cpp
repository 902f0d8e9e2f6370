#include "runtime/plan/cost/mlp.h"

#include <utility>

namespace braid::cost {
namespace {

class DenseMlp final : public Mlp {
 public:
  DenseMlp(const DenseMlpSpec& spec, bool has_dropout, RankSimulator& rank)
      : spec_(spec),
        rank_(rank),
        sim_(rank.sim),
        load_(rank.load),
        has_dropout_(has_dropout),
        before_(load_.tokens() * outputs_of(spec.up.weight)),
        after_(load_.tokens() * spec.down.weight.local_shape().back()) {}

  int64_t operand() const override { return load_.operand(); }

  Saved forward_up(const Tensor& input) override {
    Saved saved{input, rank_.column_forward(spec_.up)};
    saved.after = activate();
    return saved;
  }

  // A lone rank's product adds the residual, unless there is dropout.
  Tensor forward_down() override {
    Tensor output = rank_.row_forward(spec_.down);
    sim_.memory_kernel((load_.topology.tensor > 1 || has_dropout_ ? 3 : 1) * load_.local_bytes());
    return output;
  }

  Tensor backward(const Tensor& gradient, Saved saved) override {
    if (!saved.after) saved.after = activate();
    Tensor of_after = rank_.row_backward(spec_.down, gradient, saved.after);
    const Tensor of_before = load_.is_fp8() ? sim_.allocate(before_) : saved.before;
    sim_.memory_kernel((before_ + after_) * load_.element() + before_ * load_.operand());
    of_after = saved.before = saved.after = nullptr;
    return rank_.column_backward(spec_.up, of_before, saved.input);
  }

 private:
  Tensor activate() {
    sim_.memory_kernel(before_ * load_.element() + after_ * load_.operand());
    return sim_.allocate(after_ * load_.operand());
  }

  const DenseMlpSpec& spec_;
  RankSimulator& rank_;
  CostSimulator& sim_;
  const Workload& load_;
  bool has_dropout_;
  int64_t before_;  // these two count elements
  int64_t after_;
};

class ExpertMlp final : public Mlp {
 public:
  ExpertMlp(const MoESpec& spec, RankSimulator& rank)
      : rank_(rank),
        sim_(rank.sim),
        load_(rank.load),
        experts_(spec.routing.experts),
        held_experts_(experts_ / load_.topology.expert),
        inner_(outputs_of(spec.down) / held_experts_),
        rows_(load_.tokens() * spec.routing.top_k),
        rows_each_(divide_up(rows_, held_experts_)) {}

  int64_t operand() const override { return load_.element(); }

  Saved forward_up(const Tensor& input) override {
    rank_.get(rank_.gather(load_.element()));
    rank_.gemm(load_.tokens(), load_.hidden, experts_);
    route();
    sim_.communicate(
        {Axis::expert, CommOp::Kind::all_gather, load_.topology.expert * experts_ * 4});
    // The probabilities, and for each pick its expert, its weight, its order and its place.
    const Tensor choice = sim_.allocate(scores() + rows_ * (3 * kIndexBytes + kFloatBytes));
    AsyncTensor rows = send_tokens();
    AsyncTensor weights = exchange(sim_.allocate(rows_ * kFloatBytes), rows_ * kFloatBytes);
    Saved saved{.input = input,
                .routed = std::make_shared<std::array<Tensor, 3>>(
                    std::array{choice, rank_.get(rows), rank_.get(weights)})};
    saved.before = gemm(load_.hidden, 2 * inner_);
    saved.after = activate();
    return saved;
  }

  Tensor forward_down() override {
    const Tensor rows = rank_.get(exchange(gemm(inner_, load_.hidden), bytes(load_.hidden)));
    Tensor output = rank_.get(rank_.sum(unpermute_sum()));
    sim_.memory_kernel(3 * load_.local_bytes());
    return output;
  }

  Tensor backward(const Tensor& /*gradient*/, Saved saved) override {
    rank_.get(rank_.gather(load_.element()));
    const Tensor of_outputs = rank_.get(send_tokens());
    if (!saved.after) saved.after = activate();
    gemm(load_.hidden, inner_);
    sim_.memory_kernel(5 * bytes(inner_));
    AsyncTensor rows_back = exchange(gemm(2 * inner_, load_.hidden), bytes(load_.hidden));
    AsyncTensor weights_back = exchange(sim_.allocate(rows_ * kFloatBytes), rows_ * kFloatBytes);
    add_gradient(inner_, {std::exchange(saved.after, {}), of_outputs, saved.routed});
    add_gradient(2 * inner_, {std::exchange(saved.before, {}), saved.routed});
    rank_.get(rows_back);
    const Tensor of_tokens = unpermute_sum();
    rank_.get(weights_back);
    rank_.get(rank_.gather(load_.element()));
    return rank_.get(rank_.sum(router_backward()));
  }

 private:
  int64_t bytes(int64_t width) const { return rows_ * width * load_.element(); }
  int64_t scores() const { return load_.tokens() * experts_ * kFloatBytes; }

  // Either way, it is a row of LibTorch's small operations on the scores.
  void route() {
    constexpr int kOperations = 14;
    sim_.temporary(3 * scores());
    for (int i = 0; i < kOperations; ++i) sim_.memory_kernel(2 * scores());
  }

  Tensor router_backward() {
    route();
    sim_.communicate(
        {Axis::context, CommOp::Kind::all_reduce, load_.samples * experts_ * kFloatBytes});
    Tensor gradient = sim_.allocate(load_.stream_bytes());
    rank_.gemm(load_.tokens(), experts_, load_.hidden);
    rank_.accumulate_wgrad(load_.tokens(), load_.hidden, experts_);
    return gradient;
  }

  AsyncTensor send_tokens() {
    sim_.memory_kernel(2 * bytes(load_.hidden));
    return exchange(sim_.allocate(bytes(load_.hidden)), bytes(load_.hidden));
  }

  AsyncTensor exchange(const Tensor& rows, int64_t size) {
    if (load_.topology.expert == 1) return {rows};
    return rank_.begin({Axis::expert, CommOp::Kind::all_to_all, size}, sim_.allocate(size), rows);
  }

  Tensor gemm(int64_t inputs, int64_t outputs) {
    rank_.gemm(rows_each_, inputs, outputs, held_experts_);
    return sim_.allocate(bytes(outputs));
  }

  Tensor activate() {
    sim_.memory_kernel(3 * bytes(inner_));
    return sim_.allocate(bytes(inner_));
  }

  Tensor unpermute_sum() {
    sim_.memory_kernel(bytes(load_.hidden) + load_.stream_bytes());
    return sim_.allocate(load_.stream_bytes());
  }

  void add_gradient(int64_t width, std::vector<Tensor> operands) {
    rank_.run_or_defer([this, width, kept = std::move(operands)] {
      for (int64_t i = 0; i < held_experts_; ++i)
        rank_.accumulate_wgrad(rows_each_, width, load_.hidden);
    });
  }

  RankSimulator& rank_;
  CostSimulator& sim_;
  const Workload& load_;
  int64_t experts_;
  int64_t held_experts_;
  int64_t inner_;
  int64_t rows_;
  int64_t rows_each_;
};

}  // namespace

std::unique_ptr<Mlp> Mlp::of(const Architecture& model, const BlockSpec& spec,
                             RankSimulator& rank) {
  if (const auto* const mixture = std::get_if<MoESpec>(&spec.mlp))
    return std::make_unique<ExpertMlp>(*mixture, rank);
  return std::make_unique<DenseMlp>(std::get<DenseMlpSpec>(spec.mlp), model.dropout > 0, rank);
}

}  // namespace braid::cost
