#pragma once

#include "kernels/kernels.h"
#include "utils/graph_recorder.h"

namespace braid::test {

// Emulates CUDA graphs. It records each LibTorch operation and fused kernel with its addresses and
// scalars, and a replay reruns those and no other host code. A host read during capture is an
// error, and a replay poisons all newly allocated memory.
std::unique_ptr<GraphRecorder> cpu_recorder();

// The fused kernels, in a form that cpu_recorder() captures.
Kernels recordable_kernels();

}  // namespace braid::test
