#pragma once

#include "runtime/plan/cost/lora_costs.h"

namespace braid::cost {

// Simulates one residual branch of a layer, after its norm.
class Sublayer {
 public:
  struct Saved {
    std::vector<Tensor> inputs;  // of the GEMMs, its own first. Selective recomputation drops them
    std::vector<Tensor> others;
    std::vector<Tensor> lora_hidden;
  };

  Sublayer(std::vector<Linear> linears, RankSimulator& sim)
      : linears_(std::move(linears)), sim_(sim) {}
  virtual ~Sublayer() = default;

  // Bytes per element of its input, and of its output's gradient.
  virtual int64_t operand() const {
    return linears_.empty() ? load_.operand() : linears_.front().operand(load_);
  }

  // Whether backward needs its input.
  virtual bool needs_input() const { return linears_.empty() || linears_.front().needs_input(); }

  // `saved` comes with the input. Full recomputation of a layer's last branch needs no output.
  virtual Tensor forward(Saved& saved, bool needs_output) = 0;
  virtual Tensor backward(const Tensor& gradient, Saved saved) = 0;

  // What forward does besides, in a layer that has no backward.
  virtual void end_without_backward() {}

 protected:
  // Of `width` elements for each token.
  int64_t token_bytes(int64_t width) const { return load_.tokens() * width * load_.element(); }
  int64_t token_floats(int64_t width) const { return load_.tokens() * width * kFloatBytes; }

  std::vector<Linear> linears_;
  RankSimulator& sim_;
  const Workload& load_ = sim_.load;
  const Architecture& model_ = load_.model;
};

// Exact models of Braid's attention, MoE and loss, matched by name; otherwise null. They allocate,
// free and communicate as the real layers do. tests/runtime/plan checks that.
std::unique_ptr<Sublayer> exact_sublayer(const std::string& layer,
                                         const std::vector<Linear>& linears, RankSimulator& sim);

// The kinds of attention. `layer` is a block's name, which gives its AttentionSpec.
std::unique_ptr<Sublayer> exact_attention(const std::string& layer,
                                          const std::vector<Linear>& linears, RankSimulator& sim);
std::unique_ptr<Sublayer> exact_latent_attention(const std::vector<Linear>& linears,
                                                 RankSimulator& sim);
std::unique_ptr<Sublayer> exact_deltanet(const std::vector<Linear>& linears, RankSimulator& sim);

}  // namespace braid::cost
