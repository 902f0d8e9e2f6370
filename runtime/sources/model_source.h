#pragma once

#include "parallel/mesh.h"
#include "runtime/checkpoint/lease.h"
#include "runtime/sources/saved_model.h"

namespace braid {

// Where weights are loaded from: a run's checkpoints, newest first, or a single folder.
struct ModelSource {
  enum class Kind : uint8_t { run, checkpoint, hugging_face };

  Kind kind = Kind::run;
  std::vector<std::string> folders;      // empty only if a run has not saved yet
  std::optional<CheckpointLease> lease;  // keeps the first folder from being pruned

  // Throws InputError if the newest checkpoint was renamed, which could mean "keep" or "discard".
  static ModelSource of_run(const std::filesystem::path& run);

  // Detects the kind of `path`. Throws InputError, prefixed with `role`, if it has no weights.
  static ModelSource at(const std::filesystem::path& path, std::string_view role);

  // The same for a command's SOURCE, which may also be a name on the Hub.
  static ModelSource named(const std::string& name);

  SavedModel open(const std::string& folder) const;

  // Calls `read` on each folder in turn, until one is not damaged. Loading reports the others.
  void peek(const std::function<void(const SavedModel&)>& read) const;

  // Collective. Returns rank 0's, since ranks may list the folder at different times.
  ModelSource broadcast(const Mesh& mesh) const;
};

struct SkippedCheckpoint {
  std::string folder;
  std::string reason;

  std::string text() const { return concat("passing over ", folder, ": ", reason); }
};

using WarnOfSkip = std::function<void(const SkippedCheckpoint&)>;
using ReadFolder = std::function<void(const std::string& folder)>;

// Collective. Calls `load` on each folder in turn, until no rank throws UnreadableFile, and throws
// InputError if none is left. Lists the run again if a checkpoint is pruned meanwhile. `load` must
// not communicate.
void load_newest_intact(const ModelSource& source, const Mesh& mesh,
                        const std::function<void(const SavedModel&)>& load, const WarnOfSkip& warn);

// The same, for checkpoints of any model.
void read_newest_intact(const ModelSource& source, const Mesh& mesh, const ReadFolder& read,
                        const WarnOfSkip& warn);

}  // namespace braid
