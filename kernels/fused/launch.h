#pragma once

#include <variant>

#include "kernels/fused/activation.h"
#include "kernels/fused/adamw.h"
#include "kernels/fused/cross_entropy.h"
#include "kernels/fused/dropout.h"
#include "kernels/fused/embedding.h"
#include "kernels/fused/experts.h"
#include "kernels/fused/hash.h"
#include "kernels/fused/norm.h"
#include "kernels/fused/rotary.h"
#include "kernels/fused/spans.h"

namespace braid::fused {

// A kernel that is listed here is compiled for every processor, element type and pack width.
using Kernel =
    std::variant<GeluForward, GeluBackward, SwigluForward, SwigluBackward, AddDropout, NormForward,
                 NormBackward, ReduceColumnSums, ApplyRope, PackQkvGradients, LossStatistics,
                 LossGradient, CrossEntropy, EmbeddingRuns, EmbeddingCarries, TransposeBytes,
                 SquareSums, ChunkHashes, AdamW, WeightedSwiglu, WeightedSwigluBackward,
                 UnpermuteSum>;

struct Launch {
  Kernel kernel;
  int64_t rows;
  int64_t width;  // these two only size the teams: the columns of a row, and the rows of a strip
  int64_t depth;
  bool bfloat16;
  bool wide;  // whether every pack is whole and aligned
};

void launch_on_cpu(const Launch& launch);

// Queues the kernel on LibTorch's current stream.
void launch_on_gpu(const Launch& launch);

// For launchers: calls `run(kernel, lane)` with the kernel's own type, and a default-made Lane of
// the type that the launch needs.
template <class Team, class Run>
void dispatch(const Launch& launch, Run run) {
  const auto with_kernel = [&](const auto& kernel) {
    if (launch.bfloat16) {
      launch.wide ? run(kernel, Lane<c10::BFloat16, kWidePack, Team>{})
                  : run(kernel, Lane<c10::BFloat16, 1, Team>{});
    } else {
      launch.wide ? run(kernel, Lane<float, kWidePack, Team>{})
                  : run(kernel, Lane<float, 1, Team>{});
    }
  };
  std::visit(with_kernel, launch.kernel);
}

}  // namespace braid::fused
