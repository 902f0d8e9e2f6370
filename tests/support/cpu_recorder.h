#pragma once

#include "kernels/kernels.h"
#include "utils/graph_recorder.h"

namespace braid::test {

// Stands in for CUDA graphs. It notes each LibTorch operation and fused kernel with the addresses
// and numbers that it was given, and a replay runs those again and no other host code. Reading a
// value on the host meanwhile is an error, and a replay spoils all memory that it takes as new.
std::unique_ptr<GraphRecorder> cpu_recorder();

// The fused kernels, in a form that it sees.
Kernels recordable_kernels();

}  // namespace braid::test
