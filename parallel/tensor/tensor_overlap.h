#pragma once

#include <c10/util/FunctionRef.h>

#include <map>
#include <optional>

#include "parallel/mesh.h"

namespace braid {

// Decides for each shape whether a tensor-parallel GEMM is pipelined with its own collective, as in
// Megatron's --tp-comm-overlap. That hides the collective, but makes the GEMMs smaller, and which
// is faster depends on the links. All tensor ranks must construct and call it together.
class TensorOverlap {
 public:
  // Null if nothing is ever pipelined. Without a `choice`, a GPU races the two unless it must be
  // deterministic, and a CPU does not pipeline.
  static std::unique_ptr<TensorOverlap> of(const Mesh& mesh, std::optional<bool> choice,
                                           bool sequence_parallel);

  TensorOverlap(const Mesh& mesh, bool races) : mesh_(mesh), races_(races) {}

  // At the first call for `shapes`, it may time `run(pipelined)` both ways and wait for the device.
  bool pipelines(const std::vector<int64_t>& shapes, c10::function_ref<void(bool)> run);

 private:
  const Mesh& mesh_;
  bool races_;
  std::map<std::vector<int64_t>, bool> decided_;
};

}  // namespace braid
