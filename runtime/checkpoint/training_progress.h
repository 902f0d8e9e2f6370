#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/data/data_position.h"

namespace braid {

// How far a run is. With the weights and the optimizer's state, it is all that the next step needs:
// randomness is a function of it.
struct TrainingProgress {
  int64_t step = 0;  // the last that is done
  int64_t tokens_seen = 0;
  int64_t ranks = 1;
  int64_t islands = 1;          // that have states of their own: 1 until they part
  int64_t last_outer_sync = 0;  // the step after which they last met
  int64_t skips_in_a_row = 0;   // of the last steps, which were not finite
  int64_t skipped_batches = 0;
  DataPosition data;

  // Throws UnreadableFile.
  static TrainingProgress of(const Manifest& manifest);

  // All but the step, as a manifest's `state`.
  Json state() const;

  // Of the last step's batch, as data.skip_steps counts.
  int64_t batch_number() const { return step + skipped_batches; }

  bool islands_differ() const { return islands > 1 && last_outer_sync != step; }

  void advance(int64_t batch, const std::vector<int64_t>& skip_steps);

  // The first places of the batches that advancing from here will pass over.
  std::vector<int64_t> samples_to_skip(int64_t batch, const std::vector<int64_t>& skip_steps) const;
};

}  // namespace braid
