#pragma once

#include <optional>
#include <string>

#include "kernels/attention_backend.h"
#include "parallel/config.h"
#include "runtime/config/batch_schedule.h"
#include "runtime/model/losses/config.h"

namespace braid {

enum class DeviceChoice : uint8_t { automatic, cpu, cuda };
enum class Precision : uint8_t { automatic, fp32, bf16, fp8 };
enum class KernelChoice : uint8_t { fused, reference };

// Every dimension of an FP8 GEMM is a multiple of this.
inline constexpr int64_t kFp8Multiple = 16;

inline constexpr int64_t kMaxSteps = 2'000'000'000;
inline constexpr int64_t kDefaultEvalSamples = 512;

// The `train` section of the config.
struct TrainConfig {
  int64_t steps = 0;  // 0 until `epochs` is resolved
  std::optional<double> epochs;
  int64_t global_batch = 0;
  std::optional<double> max_minutes;
  int64_t micro_batch = 1;
  int64_t seed = 1234;
  DeviceChoice device = DeviceChoice::automatic;
  Precision precision = Precision::automatic;
  Recompute recompute = Recompute::none;
  bool deterministic = false;
  KernelChoice kernels = KernelChoice::fused;
  AttentionBackend attention = AttentionBackend::automatic;
  bool cuda_graphs = true;
  std::optional<std::string> hardware;
  int64_t eval_every = 0;
  std::optional<int64_t> eval_samples;
  std::optional<int64_t> eval_batches;
  bool fp8_experts = false;
  double z_loss = 0;
  std::vector<BatchIncrease> batch_schedule;
  LossConfig loss;

  // By the batches' numbers, which are the steps' unless data.skip_steps leaves some out.
  BatchSchedule batches() const { return {global_batch, batch_schedule}; }

  // At most: a validation set may have fewer.
  int64_t samples_to_evaluate() const {
    return eval_batches ? *eval_batches * global_batch : eval_samples.value_or(kDefaultEvalSamples);
  }
};

}  // namespace braid
