#pragma once

#include "optimizer/config.h"
#include "parallel/config.h"
#include "runtime/data/config.h"
#include "runtime/health/config.h"
#include "runtime/model/architecture.h"
#include "runtime/monitor/config.h"

namespace braid {

enum class DeviceChoice : uint8_t { automatic, cpu, cuda };
enum class Precision : uint8_t { automatic, fp32, bf16 };
enum class KernelChoice : uint8_t { fused, reference };

struct TrainConfig {
  int64_t steps = 0;
  int64_t global_batch = 0;
  int64_t micro_batch = 1;
  int64_t seed = 1234;
  DeviceChoice device = DeviceChoice::automatic;
  Precision precision = Precision::automatic;
  KernelChoice kernels = KernelChoice::fused;
  int64_t eval_every = 0;
  int64_t eval_batches = 20;
};

struct Config {
  std::string output;
  ModelConfig model;
  DataConfig data;
  TrainConfig train;
  OptimizerConfig optimizer;
  ParallelConfig parallel;
  HealthConfig health;
  MonitorConfig monitor;

  Architecture architecture() const { return {model, data.sequence_length}; }
};

}  // namespace braid
