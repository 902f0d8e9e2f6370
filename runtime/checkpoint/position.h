#pragma once

#include "runtime/checkpoint/manifest.h"

namespace braid {

// How far a run is. With the weights and the optimizer's state, it is all that the next step needs:
// randomness is a function of it.
struct Position {
  int64_t step = 0;  // the last that is done
  int64_t tokens_seen = 0;
  int64_t samples = 0;  // the number of the next one
  int64_t sequence_length = 1;
  int64_t corpus_tokens = 0;  // those for training, by which a change in the files shows
  int64_t ranks = 1;
  int64_t skips_in_a_row = 0;  // of the last steps, which were not finite

  // Throws UnreadableFile.
  static Position of(const Manifest& manifest);

  // All but the step, as a manifest's `state`.
  Json state() const;

  void advance(int64_t batch) {
    ++step;
    samples += batch;
    tokens_seen += batch * sequence_length;
  }

  // The first sample of another length that begins at or after the same token.
  int64_t samples_of_length(int64_t length) const;
};

}  // namespace braid
