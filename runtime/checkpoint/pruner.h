#pragma once

#include <map>

#include "runtime/checkpoint/catalog.h"
#include "runtime/config/checkpoint_config.h"

namespace braid {

// Checkpoint retention (checkpoint.keep and keep_every). It reads each manifest once and forgets
// permanent checkpoints, so the cost of a save does not grow with the run.
class Pruner {
 public:
  Pruner(Catalog catalog, CheckpointConfig config)
      : catalog_(std::move(catalog)), config_(std::move(config)) {}

  // Call for each checkpoint that the job publishes.
  void add(int64_t step) { candidates_[step].reset(); }

  // Deletes the checkpoints before `step` that neither this job's config nor their own keeps, and
  // returns their steps. Damaged ones are neither deleted nor counted. It also spares those that
  // are being read, are symlinked, or have extra files.
  std::vector<int64_t> prune(int64_t step);

 private:
  // A cached manifest, valid while its mtime is `written`.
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
