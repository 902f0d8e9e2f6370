#pragma once

#include <variant>

#include "kernels/fused/activation.h"
#include "kernels/fused/adamw.h"
#include "kernels/fused/causal_conv.h"
#include "kernels/fused/cross_entropy.h"
#include "kernels/fused/delta_rule.h"
#include "kernels/fused/dropout.h"
#include "kernels/fused/embedding.h"
#include "kernels/fused/experts.h"
#include "kernels/fused/full_qk_norm.h"
#include "kernels/fused/gated_norm.h"
#include "kernels/fused/hash.h"
#include "kernels/fused/merge_attention.h"
#include "kernels/fused/muon.h"
#include "kernels/fused/nf4.h"
#include "kernels/fused/norm.h"
#include "kernels/fused/qk_norm.h"
#include "kernels/fused/rotary.h"
#include "kernels/fused/sinks.h"
#include "kernels/fused/spans.h"

namespace braid::fused {

// All fused kernels. Each is compiled for CPU and GPU, in every dtype and pack width.
using Kernel = std::variant<
    GeluForward, GeluBackward, SwigluForward, SwigluBackward, AddDropout, NormForward,
    NormBackward<false>, NormBackward<true>, ReduceColumnSums, ApplyRope, PackQkvGradients,
    LossStatistics, LossGradient, CrossEntropy, EmbeddingRuns, EmbeddingCarries, TransposeBytes,
    SquareSums, ChunkHashes, AdamW, WeightedSwiglu, WeightedSwigluBackward, UnpermuteSum, CastRows,
    QkNormRope, QkNormRopeBackward, MergeAttention, DequantizeNf4, DequantizeTransposedNf4,
    MuonMomentum, MuonDescent, GegluForward, GegluBackward, AddSinks, SinkGradients, QkPartSums,
    FullQkNorm, FullQkNormBackward, RotateTails, CausalConv, CausalConvWgrad, CausalConvDgrad,
    GatedNorm, GatedNormBackward, DeltaPrepare, DeltaScan, DeltaOutput, DeltaGradients>;

struct Launch {
  Kernel kernel;
  int64_t rows;
  int64_t width;  // these two only size the teams: columns per row, and rows per strip
  int64_t depth;
  bool bfloat16;
  bool wide;  // whether every pack is whole and aligned
};

void launch_on_cpu(const Launch& launch);

// Queues the kernel on LibTorch's current stream.
void launch_on_gpu(const Launch& launch);

// For launchers: calls `run(kernel, lane)` with the concrete kernel and the matching Lane type.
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
