#pragma once

#include "parallel/config.h"
#include "parallel/pipeline/layer_spec.h"

namespace braid {

// The boundaries of the stages among `layers`. `balanced` goes by FLOPs. `uniform` deals out the
// inner layers evenly, and adds the first and last layers to the first and last stages.
// A stage may come out empty, which a Stage refuses.
std::vector<int64_t> partition_stages(const std::vector<LayerSpec>& layers, int64_t stages,
                                      StagePartition kind);

}  // namespace braid
