#pragma once

#include "parallel/mesh.h"
#include "runtime/checkpoint/lease.h"
#include "runtime/sources/saved_model.h"

namespace braid {

// Where weights may come from: a run's checkpoints, newest first, or else a single folder.
struct ModelSource {
  enum class Kind : uint8_t { run, checkpoint, hugging_face };

  Kind kind = Kind::run;
  std::vector<std::string> folders;      // none only for a run that has not saved yet
  std::optional<CheckpointLease> lease;  // keeps a live job from pruning the first

  // Throws InputError if its newest checkpoint has been renamed, which could mean either to keep it
  // or to set it aside.
  static ModelSource of_run(const std::filesystem::path& run);

  // Whichever of the three `path` is. Throws InputError, which starts with `role`, if it has no
  // weights.
  static ModelSource at(const std::filesystem::path& path, std::string_view role);

  // The same for a command's SOURCE, which may also be a name on the Hub.
  static ModelSource named(const std::string& name);

  SavedModel open(const std::string& folder) const;

  // Rank 0's, on all ranks, which might each see the folder at another moment. All must call.
  ModelSource broadcast(const Mesh& mesh) const;
};

struct SkippedCheckpoint {
  std::string folder;
  std::string reason;

  std::string text() const { return concat("passing over ", folder, ": ", reason); }
};

// Calls `load` with one folder after another, until it throws UnreadableFile on no rank. If none is
// left, that is an InputError. If a run's checkpoint is pruned all the same, it looks there again.
// All ranks must call, and `load` must not communicate.
void load_newest_intact(const ModelSource& source, const Mesh& mesh,
                        const std::function<void(const SavedModel&)>& load,
                        const std::function<void(const SkippedCheckpoint&)>& warn);

// The same, for checkpoints of any model.
void read_newest_intact(const ModelSource& source, const Mesh& mesh,
                        const std::function<void(const std::string& folder)>& read,
                        const std::function<void(const SkippedCheckpoint&)>& warn);

}  // namespace braid
