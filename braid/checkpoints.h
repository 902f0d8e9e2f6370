#pragma once

#include <filesystem>

#include "braid/rank.h"

namespace braid {

// Asynchronous distributed checkpoints of an Engine: weights, buffers, frozen parameters and
// optimizer state, in a shared folder. They resume in any layout. All ranks must construct and call
// it together. A failed save is thrown by the next call.
class Checkpoints {
 public:
  // Locks `folder`, and loads its newest intact checkpoint, if any. It retains the newest `keep`,
  // or all for 0. Throws InputError if they are of another model.
  Checkpoints(const Rank& rank, Engine& engine, const std::filesystem::path& folder,
              int64_t keep = 3);
  ~Checkpoints();

  // The last step loaded or saved, or 0.
  int64_t step() const { return step_; }

  // `step` must exceed step(). Returns once the state is copied to the host; threads write it.
  void save(int64_t step);

  // Waits until the last save is on the disk. Call it before the end.
  void finish();

 private:
  struct Parts;

  std::unique_ptr<Parts> parts_;
  int64_t step_ = 0;
};

}  // namespace braid
