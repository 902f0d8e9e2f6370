#pragma once

#include "parallel/pipeline/layer.h"
#include "runtime/model/architecture.h"
#include "runtime/model/losses/config.h"

namespace braid {

// A decoder-only transformer for this rank: the embedding, the blocks and the LM head.
std::vector<LayerDefinition> define_transformer(const Architecture& model, const Mesh& mesh,
                                                const LossConfig& loss = {});

}  // namespace braid
