#pragma once

#include "parallel/pipeline/layer.h"
#include "runtime/model/architecture.h"

namespace braid {

// The embedding, the blocks and the head, as this rank would build them.
std::vector<LayerDefinition> define_transformer(const Architecture& model, const Mesh& mesh);

}  // namespace braid
