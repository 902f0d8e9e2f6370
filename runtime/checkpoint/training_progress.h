#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/config/batch_schedule.h"
#include "runtime/data/data_position.h"

namespace braid {

// A run's step counters and data position. With the weights and optimizer state, this is all that a
// resume needs: there is no RNG state, since randomness is a function of it.
struct TrainingProgress {
  int64_t step = 0;  // the last completed one
  int64_t tokens_seen = 0;
  int64_t ranks = 1;
  int64_t islands = 1;          // with their own state: 1 until local steps start
  int64_t last_outer_sync = 0;  // the step that it followed
  int64_t skips_in_a_row = 0;   // consecutive non-finite steps, up to the last
  int64_t skipped_batches = 0;
  DataPosition data;

  // Throws UnreadableFile.
  static TrainingProgress of(const Manifest& manifest);

  // Everything but `step`, as a manifest's `state`.
  Json state() const;

  // The last batch's number, as data.skip_steps counts.
  int64_t batch_number() const { return step + skipped_batches; }

  bool islands_differ() const { return islands > 1 && last_outer_sync != step; }

  // Takes a step, and returns its sample ids. `batches` go by number, so a batch has the same
  // samples whichever others are skipped. The caller adds to tokens_seen.
  Interval advance(const BatchSchedule& batches, const std::vector<int64_t>& skip_steps);
};

}  // namespace braid
