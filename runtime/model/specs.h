#pragma once

#include <variant>

#include "parallel/expert/specs.h"
#include "parallel/pipeline/layer_spec.h"
#include "parallel/tensor/specs.h"
#include "runtime/model/attention_parameters.h"

// The transformer's parameter shapes, sharding and FLOPs for one tensor rank and expert rank,
// without tensors. The layers are built from these, and the planner reads them.
namespace braid {

struct EmbeddingSpec {
  TokenTableSpec tokens;
  std::optional<Placement> positions;
};

struct DenseMlpSpec {
  AffineSpec up;  // if gated: the gates' rows, then the values'
  AffineSpec down;
};

// Of a residual branch's input, and of its output.
struct BranchNormSpecs {
  std::optional<AffineSpec> pre;
  std::optional<AffineSpec> post;
};

struct BlockSpec {
  std::string name;
  BranchNormSpecs attention_norms;
  AttentionParameters attention;
  BranchNormSpecs mlp_norms;
  std::variant<DenseMlpSpec, MoESpec> mlp;
};

struct HeadSpec {
  AffineSpec norm;
  TokenTableSpec output;
};

EmbeddingSpec embedding_spec(const Architecture& model, Share tensor);
BlockSpec block_spec(const Architecture& model, int64_t index, Share tensor, Share expert = {});
HeadSpec head_spec(const Architecture& model, Share tensor);

// A block's norms and linear layers, in the order of their use.
std::vector<AffineSpec> parts_of(const BlockSpec& block);

// The embedding, the blocks and the head.
std::vector<LayerSpec> layer_specs(const Architecture& model, Share tensor, Share expert = {});

// Unsharded, each once.
std::vector<Placement> logical_parameters(const Architecture& model);

// Those, and the buffers: all that a saved model has.
std::vector<Placement> logical_state(const Architecture& model);

// Of the logical model: a tied embedding counts once, and padding, adapters and buffers not at all.
int64_t parameter_count(const Architecture& model);

// With the adapters.
int64_t trained_parameter_count(const Architecture& model);

double flops_per_token(const std::vector<LayerSpec>& layers);

}  // namespace braid
