#pragma once

#include <optional>

#include "kernels/activation_kind.h"
#include "parallel/tensor/specs.h"

// The Placements of an MoE layer. The experts' matrices are stacked by rows, so a rank holds row
// slices: its tensor shard of each of its experts.
namespace braid {

enum class RouterScores : uint8_t { softmax, sigmoid };

struct Routing {
  int64_t experts = 0;
  int64_t top_k = 0;           // experts for each token
  bool normalizes = true;      // scale a token's top-k weights to sum to 1
  double aux_loss_weight = 0;  // of this layer's load-balancing loss

  // Routes by a hash of the token's position, not by the scores, so rounding cannot flip a tie.
  bool hash_routing = false;

  RouterScores scores = RouterScores::softmax;
  double scale = 1;  // of the top-k weights
  // Group-limited routing: a token's experts lie in its best `top_groups` of so many runs of
  // experts. A group counts as the sum of its two best scores.
  int64_t groups = 1;
  int64_t top_groups = 1;
  // Auxiliary-loss-free balancing (Wang et al., 2024). A bias for each expert is added to the
  // scores that choose, and not to those that weigh. Each step moves it by the rate, towards an
  // even load.
  bool has_bias = false;
  double bias_rate = 0;
};

// Each is a vector, with the experts' in turn, so that it takes no weight decay and no Muon.
struct MoEBiases {
  Placement router;
  Placement up;    // split as the up matrices' rows are
  Placement down;  // replicated, as the router's is
};

// A SwiGLU MLP that every token takes. Expert ranks replicate it, and tensor ranks split it.
struct SharedExpertSpec {
  AffineSpec up;
  AffineSpec down;
  std::optional<AffineSpec> gate;  // [1, hidden]: its sigmoid scales the output
};

struct MoESpec {
  Routing routing;
  Placement router;  // [experts, hidden]
  Placement up;      // [experts * 2 * inner, hidden]: each expert's gates, then its values
  Placement down;    // [experts * inner, hidden], which is [inputs, outputs]
  std::vector<AdapterSpec> router_adapters;  // this and the last have at most one
  std::vector<AdapterSpec> up_adapters;
  std::vector<AdapterSpec> down_adapters;
  bool has_backward = true;  // as its layer's LayerSpec has it
  std::optional<MoEBiases> biases;
  SwigluForm swiglu;
  std::optional<Placement> routing_bias;  // a buffer, [experts]
  std::optional<SharedExpertSpec> shared;
};

struct MoEShape {
  int64_t hidden;
  int64_t inner;
  double stddev;
  double down_stddev;
  bool has_biases = false;
  int64_t shared_inner = 0;  // 0: no shared expert
  bool has_shared_gate = false;
};

MoESpec moe_spec(const std::string& name, const Routing& routing, const MoEShape& shape,
                 Share tensor, Share expert);

// Both factors are replicated, as the router is.
AdapterSpec router_adapter_spec(const LoraOptions& options, const MoESpec& moe);

// For `rows` of each expert's up matrices: its gates, its values or both.
AdapterSpec expert_up_adapter_spec(const LoraOptions& options, const MoESpec& moe, Interval rows,
                                   Share tensor, Share expert);

AdapterSpec expert_down_adapter_spec(const LoraOptions& options, const MoESpec& moe, Share tensor,
                                     Share expert);

}  // namespace braid
