#pragma once

#include "parallel/pipeline/layer_spec.h"
#include "parallel/pipeline/pipeline.h"

namespace braid {

// The boundaries of the pipeline's parts among `layers`, of which the inner ones are the blocks.
// The first and last layers are always in the first and last parts.
//
// A rule first gives each stage its number of layers, and then shares those among its chunks.
// `balanced` goes by FLOPs, taking the blocks to be alike if there are several chunks, and
// `uniform` by the number of blocks. A chunk may come out empty, and then passes its input on. So
// may a whole stage, which a Stage refuses.
std::vector<int64_t> partition_layers(const std::vector<LayerSpec>& layers,
                                      const Pipeline& pipeline, const Partition& partition);

}  // namespace braid
