#pragma once

#include <map>
#include <set>

#include "optimizer/config.h"
#include "parallel/averaging/config.h"
#include "runtime/config/checkpoint_config.h"
#include "runtime/config/data_config.h"
#include "runtime/config/health_config.h"
#include "runtime/config/hub_name.h"
#include "runtime/config/monitor_config.h"
#include "runtime/config/train_config.h"
#include "runtime/model/architecture.h"

namespace braid {

// Whether the planner chooses the layout, and within what.
struct LayoutChoice {
  bool is_automatic = false;     // by "parallel": "auto"
  std::set<std::string> pinned;  // the keys that it must leave as they are
};

// A whole config. Only code that sets up or plans a job takes it; a component takes its section.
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
  std::vector<std::string> notices;  // warnings from loading it
  LayoutChoice choice;
  std::map<std::string, Snapshot> snapshots;  // by the Hub names in the model section

  // The local folder for a Hub name; a path is returned as it is.
  std::string folder_of(const std::string& place) const {
    const auto snapshot = snapshots.find(place);
    return snapshot != snapshots.end() ? snapshot->second.folder : place;
  }

  BatchSchedule step_batches() const { return train.batches().skipping(data.skip_steps); }

  // The last step's, which memory must hold.
  int64_t largest_batch() const {
    return step_batches().at(train.steps > 0 ? train.steps : kMaxSteps);
  }

  // A preference pair has at most so many.
  int64_t tokens_per_sample() const {
    return data.sequence_length * train.loss.sequences_per_sample();
  }

  // As "8 samples of 1,024 tokens".
  std::string batch_text(int64_t samples) const {
    const std::string length = counted(data.sequence_length, "token");
    return train.loss.takes_pairs() ? concat(counted(samples, "pair"), " of up to 2 x ", length)
                                    : concat(counted(samples, "sample"), " of ", length);
  }

  Architecture architecture() const { return {model, data.sequence_length}; }
};

}  // namespace braid
