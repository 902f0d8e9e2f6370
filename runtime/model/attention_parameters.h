#pragma once

#include <variant>

#include "parallel/tensor/specs.h"
#include "runtime/model/architecture.h"

// The Placements of each kind of attention, for one tensor rank.
namespace braid {

struct QkNormSpec {
  AffineSpec queries;
  AffineSpec keys;
};

struct GqaParameters {
  AttentionSpec spec;
  // All the queries' rows, then the keys', then the values'. Any gate follows its head's query.
  AffineSpec qkv;
  std::optional<QkNormSpec> qk_norm;
  std::optional<AffineSpec> sinks;
  AffineSpec output;
};

// A replicated projection down to a latent, and that one's norm.
struct LatentSpec {
  AffineSpec down;
  AffineSpec norm;
};

struct LatentAttentionParameters {
  AttentionSpec spec;
  LatentShape shape;
  std::optional<LatentSpec> q_latent;
  AffineSpec q;          // for each head, the part without RoPE and then the part with it
  LatentSpec kv_latent;  // its projection also gives the keys' part with RoPE, last
  AffineSpec kv;         // for each head, its key's other part and then its value
  AffineSpec output;
};

struct DeltaNetParameters {
  DeltaHeads heads;  // the whole model's
  AffineSpec qkvz;   // z gates the output
  AffineSpec gates;  // replicated: each value head's logit of beta, and then each one's time step
  AffineSpec conv;
  AffineSpec a_log;  // these two turn a time step into a decay
  AffineSpec dt_bias;
  AffineSpec norm;
  AffineSpec output;
};

using AttentionParameters =
    std::variant<GqaParameters, LatentAttentionParameters, DeltaNetParameters>;

// `name` is the block's attention's.
AttentionParameters attention_parameters(const Architecture& model, int64_t block,
                                         const std::string& name, Share tensor);

// In the order of their use.
std::vector<AffineSpec*> parts_of(AttentionParameters& attention);

// Multiply-adds for each token in forward, apart from those with weights.
double mixing_multiply_adds(const Architecture& model, int64_t block);

// A norm's initial weight.
WeightInit unit_gain(const Architecture& model);

// For the projections into the residual stream: GPT-2's scaled initialisation.
double output_stddev(const Architecture& model);

}  // namespace braid
