#pragma once

#include <map>
#include <set>

#include "kernels/attention_backend.h"
#include "optimizer/config.h"
#include "parallel/averaging/config.h"
#include "parallel/config.h"
#include "runtime/config/checkpoint_config.h"
#include "runtime/config/data_config.h"
#include "runtime/config/health_config.h"
#include "runtime/config/hub_name.h"
#include "runtime/config/monitor_config.h"
#include "runtime/model/architecture.h"

namespace braid {

enum class DeviceChoice : uint8_t { automatic, cpu, cuda };
enum class Precision : uint8_t { automatic, fp32, bf16, fp8 };
enum class KernelChoice : uint8_t { fused, reference };

// Every side of an FP8 product is a multiple of this.
inline constexpr int64_t kFp8Multiple = 16;

inline constexpr int64_t kMaxSteps = 2'000'000'000;
inline constexpr int64_t kDefaultEvalSamples = 512;

struct TrainConfig {
  int64_t steps = 0;  // 0 until `epochs` has been worked out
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

  // Of a validation set that has as many.
  int64_t samples_to_evaluate() const {
    return eval_batches ? *eval_batches * global_batch : eval_samples.value_or(kDefaultEvalSamples);
  }
};

// Of a layout that is left to the planner.
struct LayoutChoice {
  bool is_automatic = false;     // by "parallel": "auto"
  std::set<std::string> pinned;  // the keys that it must leave as they are
};

struct Config {
  std::string output;
  ModelConfig model;
  DataConfig data;
  TrainConfig train;
  OptimizerConfig optimizer;
  ParallelConfig parallel;
  IslandsConfig islands;
  CheckpointConfig checkpoint;
  HealthConfig health;
  MonitorConfig monitor;

  // These have no key.
  std::vector<std::string> notices;  // what loading it has to tell the user
  LayoutChoice choice;
  std::map<std::string, Snapshot> snapshots;  // by the names that the model's keys have

  // For the value of such a key.
  std::string folder_of(const std::string& place) const {
    const auto snapshot = snapshots.find(place);
    return snapshot != snapshots.end() ? snapshot->second.folder : place;
  }

  Architecture architecture() const { return {model, data.sequence_length}; }
};

}  // namespace braid
