#pragma once

#include <map>

#include "runtime/checkpoint/catalog.h"
#include "runtime/config/checkpoint_config.h"

namespace braid {

// The retention policy of one job. It reads each manifest once and forgets the checkpoints that
// stay for good, so a save costs the same however long the run's history is.
class Pruner {
 public:
  Pruner(Catalog catalog, CheckpointConfig config)
      : catalog_(std::move(catalog)), config_(std::move(config)) {}

  // Call for each checkpoint that the job publishes.
  void add(int64_t step);

  // Removes the checkpoints before `step` that neither this job's config keeps nor the one that
  // they were saved under. It spares, and does not count, what does not look intact; and it spares
  // one that is being read, is linked to, or has had files added. Returns the steps that it
  // removed.
  std::vector<int64_t> prune(int64_t step);

 private:
  // What a manifest says, and the file's time when it was read.
  struct Summary {
    std::filesystem::file_time_type written;
    std::vector<StoredFile> shards;
    CheckpointConfig saved_under;
  };

  bool refresh(int64_t step, std::optional<Summary>& summary) const;
  bool try_to_remove(int64_t step, const Summary& summary) const;

  Catalog catalog_;
  CheckpointConfig config_;
  bool has_listed_ = false;
  std::map<int64_t, std::optional<Summary>, std::greater<>> candidates_;  // by step
};

}  // namespace braid
