#include "runtime/plan/cost/layers.h"

#include <utility>

#include "runtime/plan/cost/attention.h"
#include "runtime/plan/cost/mlp.h"

namespace braid::cost {
namespace {

struct Passes {
  bool has_input = true;
  bool has_output = true;
  std::function<Tensor(const Tensor& input)> forward;
  std::function<Tensor(const Tensor& gradient)> backward;
};

// What a neighbour makes or frees is done between the passes, and so counts in none of them.
LayerCosts run_passes(RankSimulator& rank, const Passes& passes) {
  CostSimulator& sim = rank.sim;
  LayerCosts costs{};
  Tensor handed_on;
  const auto run = [&](bool gets_tensor, const auto& pass) {
    handed_on = nullptr;
    Tensor given = gets_tensor ? sim.allocate(rank.load.local_bytes()) : nullptr;
    sim.take_cost();
    handed_on = pass(given);
    given = nullptr;
    return sim.take_cost();
  };
  costs.forward = run(passes.has_input, passes.forward);
  costs.backward = run(passes.has_output, passes.backward);
  rank.run_deferred();
  costs.wgrad = sim.take_cost();
  costs.scratch = std::exchange(rank.scratch, {});
  for (const auto& [name, bytes] : std::exchange(rank.fp8_weights, {})) costs.fp8_weights += bytes;
  return costs;
}

struct SavedNorm {
  Tensor input;
  Tensor statistics;
};

// It reads or writes `streams` tensors like the residual stream, besides its output.
Tensor normalise(RankSimulator& rank, const Tensor& input, SavedNorm& saved, int64_t element,
                 int streams) {
  const Workload& load = rank.load;
  saved = {input, rank.sim.allocate(2 * kFloatBytes * load.local_tokens())};
  rank.sim.memory_kernel(streams * load.local_bytes() + load.local_elements() * element);
  return rank.sim.allocate(load.local_elements() * element);
}

// In place: from the input, the gradient and the bypass.
void normalise_backward(RankSimulator& rank) {
  rank.sim.memory_kernel(4 * rank.load.local_bytes());
  rank.sim.memory_kernel(rank.load.hidden * kFloatBytes);  // which folds the weight's gradient
}

// As apply_dropout, into numbers of that many bytes.
Tensor drop_out(RankSimulator& rank, const Tensor& input, bool has_dropout, int64_t element) {
  const Workload& load = rank.load;
  if (!has_dropout && element == load.element()) return input;
  rank.sim.memory_kernel(load.local_bytes() + load.local_elements() * element);
  return rank.sim.allocate(load.local_elements() * element);
}

class Block {
 public:
  Block(const Architecture& model, const BlockSpec& spec, RankSimulator& rank)
      : rank_(rank),
        load_(rank.load),
        attention_(model, spec, rank),
        mlp_(Mlp::of(model, spec, rank)),
        has_dropout_(model.dropout > 0) {}

  Tensor forward(const Tensor& input) {
    forward_to_mlp_up(input);
    Tensor output = mlp_->forward_down();
    if (load_.recompute == Recompute::full) saved_ = {{input}};
    if (load_.recompute == Recompute::selective) {
      saved_.attention.input = saved_.attention.delivered = nullptr;
      saved_.mlp.input = saved_.mlp.after = nullptr;
    }
    return output;
  }

  Tensor backward(const Tensor& gradient) {
    recall();
    const Tensor middle = mlp_->backward(drop_out(rank_, gradient, has_dropout_, mlp_->operand()),
                                         std::exchange(saved_.mlp, {}));
    normalise_backward(rank_);
    Tensor result = attention_.backward(drop_out(rank_, middle, has_dropout_, load_.operand()),
                                        saved_.attention);
    normalise_backward(rank_);
    saved_ = {};
    return result;
  }

 private:
  struct Saved {
    SavedNorm attention_norm;
    Attention::Saved attention;
    SavedNorm mlp_norm;
    Mlp::Saved mlp;
  };

  void forward_to_mlp_up(const Tensor& input) {
    const Tensor attended = attention_.forward(
        normalise(rank_, input, saved_.attention_norm, load_.operand(), 1), saved_.attention);
    saved_.mlp = mlp_->forward_up(normalise(rank_, attended, saved_.mlp_norm, mlp_->operand(), 3));
  }

  void recall() {
    if (load_.recompute == Recompute::full) forward_to_mlp_up(Tensor(saved_.attention_norm.input));
    if (load_.recompute != Recompute::selective) return;
    SavedNorm unused;
    saved_.attention.input = normalise(rank_, {}, unused, load_.operand(), 1);
    saved_.mlp.input = normalise(rank_, {}, unused, mlp_->operand(), 1);
  }

  RankSimulator& rank_;
  const Workload& load_;
  Attention attention_;
  std::unique_ptr<Mlp> mlp_;
  bool has_dropout_;
  Saved saved_;
};

// Returns the gradient of its input.
Tensor run_loss(int64_t vocabulary, RankSimulator& rank) {
  CostSimulator& sim = rank.sim;
  const Workload& load = rank.load;
  const int ranks = load.topology.tensor;
  const int64_t chunk_rows = loss_chunk_rows(load.on_gpu);
  rank.get(rank.gather(load.element()));
  std::vector<Tensor> terms;
  AsyncTensor input_gradient;
  for (int64_t done = 0; done < load.tokens(); done += chunk_rows) {
    const int64_t rows = std::min(chunk_rows, load.tokens() - done);
    const int64_t logit_bytes = rows * vocabulary * load.element();
    const Tensor logits = sim.allocate(logit_bytes);
    rank.gemm(rows, load.hidden, vocabulary);
    sim.memory_kernel((ranks > 1 ? 3 : 2) * logit_bytes);
    const int64_t statistics = rows * ranks * 2 * kFloatBytes;
    if (ranks > 1) rank.need_scratch("loss statistics", statistics);
    sim.communicate({Axis::tensor, CommOp::Kind::all_gather, statistics});
    terms.push_back(sim.allocate(rows * load.hidden * load.element()));
    rank.gemm(rows, vocabulary, load.hidden);
    if (done + rows == load.tokens()) {
      input_gradient = rank.sum(done == 0 ? terms.front() : sim.allocate(load.stream_bytes()));
      terms.clear();
    }
    rank.accumulate_wgrad(rows, load.hidden, vocabulary);
  }
  return rank.get(input_gradient);
}

}  // namespace

LayerCosts run_embedding(const Architecture& model, const EmbeddingSpec& spec,
                         RankSimulator& rank) {
  CostSimulator& sim = rank.sim;
  const Workload& load = rank.load;
  const auto forward = [&](const Tensor& /*none*/) {
    sim.memory_kernel(4 * load.stream_bytes());
    const Tensor sum = rank.get(rank.sum(sim.allocate(load.stream_bytes())));
    if (spec.positions) {
      sim.temporary(load.local_bytes());
      sim.memory_kernel(7 * load.local_bytes());
    }
    return drop_out(rank, sum, model.dropout > 0, load.element());
  };
  const auto backward = [&](const Tensor& gradient) {
    const Tensor dropped = drop_out(rank, gradient, model.dropout > 0, load.element());
    rank.get(rank.gather(load.element()));
    const int64_t tables = spec.positions ? 2 : 1;
    sim.memory_kernel(tables *
                      (load.stream_bytes() + 2 * kFloatBytes * load.tokens() * load.hidden));
    return Tensor();
  };
  return run_passes(rank, {.has_input = false, .forward = forward, .backward = backward});
}

LayerCosts run_block(const Architecture& model, const BlockSpec& spec, RankSimulator& rank) {
  Block block(model, spec, rank);
  return run_passes(rank, {.forward = [&](const Tensor& input) { return block.forward(input); },
                           .backward = [&](const Tensor& pull) { return block.backward(pull); }});
}

LayerCosts run_head(const HeadSpec& spec, RankSimulator& rank) {
  SavedNorm saved;
  Tensor input_gradient;
  const auto forward = [&](const Tensor& input) {
    const Tensor normalised = normalise(rank, input, saved, rank.load.element(), 1);
    input_gradient = run_loss(outputs_of(spec.output), rank);
    return Tensor();
  };
  const auto backward = [&](const Tensor& /*none*/) {
    normalise_backward(rank);
    saved = {};
    return std::exchange(input_gradient, {});
  };
  return run_passes(rank, {.has_output = false, .forward = forward, .backward = backward});
}

}  // namespace braid::cost
