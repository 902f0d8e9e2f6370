#include <utility>

#include "runtime/plan/cost/sublayer.h"

namespace braid::cost {
namespace {

// Of MoELayer, assuming that all experts get equally many tokens.
class ExactMoE final : public Sublayer {
 public:
  using Sublayer::Sublayer;

  int64_t operand() const override { return load_.element(); }
  bool needs_input() const override { return true; }

  Tensor forward(Saved& saved, bool needs_output) override {
    Tensor shared;
    saved.others.push_back(route_and_dispatch(shared));
    {
      const Tensor weights = sim_.dequantize(up_);
      saved.others.push_back(run_experts(up_, Pass::forward));
      add_biases(rows_, local_experts_, 2 * inner_);
      saved.inputs.push_back(activate());
    }
    saved.others.push_back(shared);
    if (!needs_output) return {};
    const Tensor weights = sim_.dequantize(down_);
    AsyncTensor returning = all_to_all(run_experts(down_, Pass::forward), bytes(model_.hidden));
    const Tensor shared_output = shared_down(Pass::forward);
    const Tensor rows = sim_.get(returning);
    add_biases(load_.tokens(), experts_, model_.hidden);
    Tensor output = sim_.get(sim_.sum(unpermute_sum()));
    sim_.memory_kernel(3 * load_.local_bytes());
    return output;
  }

  void end_without_backward() override { count_load(); }

  Tensor backward(const Tensor& /*gradient*/, Saved saved) override {
    sim_.gather_stream();
    AsyncTensor arriving = dispatch(bytes(model_.hidden));
    shared_down(Pass::backward);
    const Tensor output_gradient = sim_.get(arriving);
    const std::array weights{sim_.dequantize(up_), sim_.dequantize(down_)};
    if (!saved.inputs[1]) saved.inputs[1] = activate();
    run_experts(down_, Pass::backward);
    sim_.memory_kernel(5 * bytes(inner_));
    add_biases(load_.tokens(), experts_, model_.hidden);
    AsyncTensor rows_back = all_to_all(run_experts(up_, Pass::backward), with_weights());
    if (model_.traits.expert_biases && !up_.is_frozen)
      sim_.accumulate_wgrad(rows_, local_experts_, 2 * inner_);
    expert_wgrads(down_, {std::exchange(saved.inputs[1], {}), output_gradient, saved.others[0]});
    expert_wgrads(up_, {std::exchange(saved.others[1], {}), saved.others[0]});
    sim_.gather_stream();
    Tensor from_shared = shared_up(Pass::backward);
    saved.others[2] = nullptr;
    sim_.get(rows_back);
    const Tensor token_gradient = unpermute_sum();
    from_shared = nullptr;
    return sim_.get(sim_.sum(router_backward()));
  }

 private:
  int64_t bytes(int64_t width) const { return rows_ * width * load_.element(); }
  int64_t with_weights() const { return bytes(model_.hidden) + rows_ * kFloatBytes; }
  bool permutes_twice() const { return load_.topology.expert > 1 && local_experts_ > 1; }
  int64_t scores() const { return load_.tokens() * experts_ * kFloatBytes; }

  // Returns the routing, and the rows that this rank's experts got, as one tensor. `shared` gets
  // the shared expert's pre-activations.
  Tensor route_and_dispatch(Tensor& shared) {
    sim_.gather_stream();
    sim_.plain_gemm(load_.tokens(), model_.hidden, experts_);
    expert_lora_pass(sim_, linears_.front().adapters, load_.tokens(), {model_.hidden, experts_}, 1,
                     Pass::forward);
    router_kernels();
    sim_.communicate(
        {Axis::expert, CommOp::Kind::all_gather, load_.topology.expert * experts_ * 4});
    // The probabilities, and for each row its expert, its weight and the permutation both ways.
    // LoRA's dropout sends each row's sample, position and expert too, and keeps two numbers.
    const bool sends_places =
        model_.trainability.config().lora.dropout > 0 && up_.lora_rank() + down_.lora_rank() > 0;
    if (sends_places) sim_.get(dispatch(3 * rows_ * kIndexBytes));
    const Tensor routing = sim_.allocate(
        scores() + load_.tokens() * linears_.front().lora_rank() * load_.element() +
        rows_ * ((sends_places ? 5 : 3) * kIndexBytes + kFloatBytes + (permutes_twice() ? 8 : 0)));
    AsyncTensor arriving = dispatch(with_weights());
    shared = shared_up(Pass::forward);
    return std::make_shared<std::array<Tensor, 2>>(std::array{routing, sim_.get(arriving)});
  }

  // These two are SharedExpert's halves, and give null without one.
  Tensor shared_up(Pass pass) {
    if (model_.shared_ffn == 0) return nullptr;
    Tensor result = local_linear(sim_, linears_[3], load_.tokens(), pass);
    if (pass == Pass::backward) sim_.memory_kernel(3 * load_.stream_bytes());  // added to the rest
    if (model_.traits.gates_shared_expert) local_linear(sim_, linears_[5], load_.tokens(), pass);
    return result;
  }
  Tensor shared_down(Pass pass) {
    if (model_.shared_ffn == 0) return nullptr;
    const int64_t inner = load_.tokens() * linears_[4].inputs * load_.element();
    const Tensor activated = sim_.allocate(inner);
    sim_.memory_kernel(pass == Pass::forward ? 3 * inner + 3 * load_.stream_bytes() : 8 * inner);
    return local_linear(sim_, linears_[4], load_.tokens(), pass);
  }

  // In each pass, the router is a series of small LibTorch operations on the scores.
  void router_kernels() {
    const Routing& routing = model_.routing;
    const int operations = routing.top_groups < routing.groups ? 18 : 14;
    sim_.temporary(3 * scores());
    for (int i = 0; i < operations; ++i) sim_.memory_kernel(2 * scores());
  }

  Tensor router_backward() {
    router_kernels();
    count_load();
    Tensor gradient = sim_.allocate(load_.stream_bytes());
    sim_.plain_gemm(load_.tokens(), experts_, model_.hidden);
    if (!linears_.front().is_frozen) sim_.accumulate_wgrad(load_.tokens(), model_.hidden, experts_);
    expert_lora_pass(sim_, linears_.front().adapters, load_.tokens(), {model_.hidden, experts_}, 1,
                     Pass::backward);
    return gradient;
  }

  void count_load() {
    const int64_t sequences = load_.samples + (load_.has_pairs ? 1 : 0);  // and their padding
    sim_.communicate({Axis::context, CommOp::Kind::all_reduce, sequences * experts_ * kFloatBytes});
  }

  // One of the two matrices' GEMMs, with its adapters.
  Tensor run_experts(const Linear& stacked, Pass pass) {
    const int64_t inputs = &stacked == &up_ ? model_.hidden : inner_;
    const int64_t outputs = &stacked == &up_ ? 2 * inner_ : model_.hidden;
    Tensor result =
        pass == Pass::forward ? grouped_gemm(inputs, outputs) : grouped_gemm(outputs, inputs);
    expert_lora_pass(sim_, stacked.adapters, rows_, {inputs, outputs}, local_experts_, pass);
    return result;
  }

  AsyncTensor dispatch(int64_t size) {
    sim_.memory_kernel(2 * size);
    return all_to_all(sim_.allocate(size), size);
  }

  AsyncTensor all_to_all(const Tensor& rows, int64_t size) {
    if (load_.topology.expert == 1) return {rows};
    if (permutes_twice()) sim_.memory_kernel(2 * size);
    return sim_.begin({Axis::expert, CommOp::Kind::all_to_all, size}, sim_.allocate(size), rows);
  }

  Tensor grouped_gemm(int64_t inputs, int64_t outputs) {
    const int64_t rows = divide_up(rows_, local_experts_);
    if (!load_.fp8_experts) {
      sim_.plain_gemm(rows, inputs, outputs, local_experts_);
      return sim_.allocate(bytes(outputs));
    }
    const bool is_up = inputs * outputs == 2 * inner_ * model_.hidden;
    sim_.cast_weight(is_up ? up_ : down_,
                     /*is_transposed=*/outputs == model_.hidden);
    const Tensor cast = sim_.allocate(rows_ * inputs);
    sim_.memory_kernel(bytes(inputs) + rows_ * inputs);
    sim_.gemm(Precision::fp8, {rows, inputs, outputs},
              (rows_ + local_experts_ * outputs) * inputs + bytes(outputs), local_experts_);
    return sim_.allocate(bytes(outputs));
  }

  // A GEMM with the rows' one-hot experts.
  void add_biases(int64_t rows, int64_t experts, int64_t width) {
    if (!model_.traits.expert_biases) return;
    sim_.temporary(rows * experts * (1 + load_.element()));
    sim_.plain_gemm(rows, experts, width);
  }

  Tensor activate() {
    sim_.memory_kernel(3 * bytes(inner_));
    return sim_.allocate(bytes(inner_));
  }

  Tensor unpermute_sum() {
    sim_.memory_kernel(bytes(model_.hidden) + load_.stream_bytes());
    return sim_.allocate(load_.stream_bytes());
  }

  void expert_wgrads(const Linear& stacked, std::vector<Tensor> operands) {
    if (stacked.is_frozen) return;
    const int64_t width = stacked.outputs / local_experts_;
    sim_.run_or_defer([this, width, kept = std::move(operands)] {
      for (int64_t i = 0; i < local_experts_; ++i)
        sim_.accumulate_wgrad(divide_up(rows_, local_experts_), width, model_.hidden);
    });
  }

  const Linear& up_ = linears_[1];
  const Linear& down_ = linears_[2];
  int64_t experts_ = model_.routing.experts;
  int64_t rows_ = load_.tokens() * model_.routing.top_k;
  int64_t local_experts_ = experts_ / load_.topology.expert;
  int64_t inner_ = down_.outputs / local_experts_;
};

// Of VocabParallelCrossEntropy, which runs dgrad and wgrad in forward, on a chunk of logits at
// once.
class ExactLoss final : public Sublayer {
 public:
  using Sublayer::Sublayer;

  int64_t operand() const override { return load_.element(); }

  bool needs_input() const override { return true; }

  Tensor forward(Saved& saved, bool /*needs_output*/) override {
    sim_.gather_stream();
    saved = {.others = {load_.has_pairs ? two_passes() : one_pass()}};
    return {};
  }

  Tensor backward(const Tensor& /*gradient*/, Saved saved) override { return saved.others[0]; }

 private:
  // These two return the input's gradient.
  Tensor one_pass() {
    std::vector<Tensor> terms;
    AsyncTensor reduced;
    for (int64_t done = 0; done < load_.tokens(); done += chunk_rows_) {
      const int64_t rows = rows_from(done);
      const Tensor logits = logits_of(rows);
      sim_.memory_kernel((ranks_ > 1 ? 3 : 2) * logit_bytes(rows));
      combine_shards(rows);
      terms.push_back(dgrad(rows));
      if (done + rows == load_.tokens()) {
        reduced = sim_.sum(done == 0 ? terms.front() : sim_.allocate(load_.stream_bytes()));
        terms.clear();
      }
      wgrad(rows);
    }
    return sim_.get(reduced);
  }

  Tensor two_passes() {
    const Tensor unmasked_inputs = sim_.allocate(load_.stream_bytes());
    sim_.memory_kernel(2 * load_.stream_bytes());
    for (int64_t done = 0; done < load_.tokens(); done += chunk_rows_) {
      const Tensor logits = logits_of(rows_from(done));
      sim_.memory_kernel(logit_bytes(rows_from(done)));
      combine_shards(rows_from(done));
    }
    sim_.communicate(
        {Axis::context, CommOp::Kind::all_reduce, 2 * load_.samples * int64_t{sizeof(double)}});
    const Tensor gradient = sim_.allocate(load_.stream_bytes());
    sim_.memory_kernel(3 * load_.stream_bytes());
    for (int64_t done = 0; done < load_.tokens(); done += chunk_rows_) {
      const int64_t rows = rows_from(done);
      const Tensor logits =
          done + rows == load_.tokens() ? sim_.allocate(logit_bytes(rows)) : logits_of(rows);
      sim_.memory_kernel(2 * logit_bytes(rows));
      dgrad(rows);
      wgrad(rows);
    }
    return sim_.get(sim_.sum(gradient));
  }

  int64_t rows_from(int64_t done) const { return std::min(chunk_rows_, load_.tokens() - done); }
  int64_t logit_bytes(int64_t rows) const { return rows * head_.outputs * load_.element(); }

  Tensor logits_of(int64_t rows) {
    Tensor logits = sim_.allocate(logit_bytes(rows));
    sim_.plain_gemm(rows, model_.hidden, head_.outputs);
    return logits;
  }

  void combine_shards(int64_t rows) {
    const int64_t statistics = rows * ranks_ * 2 * kFloatBytes;
    if (ranks_ > 1) sim_.need_scratch("loss statistics", statistics);
    sim_.communicate({Axis::tensor, CommOp::Kind::all_gather, statistics});
  }

  Tensor dgrad(int64_t rows) {
    if (head_.trainable_rows > 0) sim_.accumulate_wgrad(rows, model_.hidden, head_.trainable_rows);
    Tensor term = sim_.allocate(rows * model_.hidden * load_.element());
    sim_.plain_gemm(rows, head_.outputs, model_.hidden);
    return term;
  }

  void wgrad(int64_t rows) {
    if (!head_.is_frozen) sim_.accumulate_wgrad(rows, model_.hidden, head_.outputs);
  }

  const Linear& head_ = linears_.front();
  int ranks_ = load_.topology.tensor;
  int64_t chunk_rows_ = loss_chunk_rows(load_.on_gpu);
};

}  // namespace

std::unique_ptr<Sublayer> exact_sublayer(const std::string& layer,
                                         const std::vector<Linear>& linears, RankSimulator& sim) {
  if (linears.empty()) return nullptr;
  if (linears.front().name == layer + ".attention.qkv.weight")
    return exact_attention(layer, linears, sim);
  if (linears.front().name.starts_with(layer + ".attention.deltanet."))
    return exact_deltanet(linears, sim);
  if (linears.front().name.starts_with(layer + ".attention.q") && sim.load.model.latent)
    return exact_latent_attention(linears, sim);
  if (linears.front().name == layer + ".mlp.router.weight")
    return std::make_unique<ExactMoE>(linears, sim);
  return layer == "head" ? std::make_unique<ExactLoss>(linears, sim) : nullptr;
}

}  // namespace braid::cost
