#pragma once

#include "kernels/kernels.h"
#include "parallel/config.h"
#include "parallel/fp8_scales.h"
#include "parallel/mesh.h"
#include "parallel/parameter.h"
#include "utils/memory_buffer.h"

namespace braid {

class ExpertLoad;
class ModuleRng;
class ModuleState;

// What a rank lends to its layers. All of it outlives them.
struct LayerContext {
  const Mesh& mesh;
  ParameterSet& parameters;
  GlobalMemoryBuffer& scratch;
  Kernels kernels;
  at::ScalarType dtype;  // of weights and activations
  uint64_t seed;
  bool sequence_parallel = false;  // see Stream
  bool overlap = true;
  Recompute recompute = Recompute::none;
  Fp8Scales* fp8 = nullptr;                 // if linear layers are to multiply in FP8
  const ExpertLoad* expert_load = nullptr;  // if routers are to report
  ModuleState* module_state = nullptr;      // if modules' buffers are to be kept in step, and saved
  ModuleRng* module_rng = nullptr;          // if their draws are to be seeded
};

}  // namespace braid
