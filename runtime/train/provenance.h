#pragma once

#include "parallel/mesh.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/config/config.h"

namespace braid {

// What a run began from. Only its first job reads those inputs, so its checkpoints carry this, and
// a later job that is given others is refused instead of ignoring them.
struct Provenance {
  // An empty path is a key that was not set, and an empty checksum is not known.
  struct Weights {
    std::string path;
    std::string checksum;
  };

  // Of a run that begins now, without the checksums.
  static Provenance of(const Config& config);

  // Throws UnreadableFile.
  static Provenance of(const Manifest& manifest);

  // As a manifest's `state` has it.
  Json json() const;

  // Reads `model.pretrained`. All ranks must call.
  void identify_pretrained(const Config& config, const Mesh& mesh);

  // Throws InputError, on rank 0 at least, if `config` would have begun another run. It takes up
  // the present paths of those weights. All ranks must call.
  void confirm(const Config& config, const Mesh& mesh);

  Weights pretrained;
  std::string pretrained_files;  // their stamp
  Weights branch;                // checkpoint.from
  int64_t branch_step = 0;
  std::string restore;  // checkpoint.restore, as JSON
  double init_std = 0;

 private:
  void confirm_pretrained(const std::string& name, const Config& config, const Mesh& mesh);
  void confirm_branch(const std::string& from, const Config& config);
};

}  // namespace braid
