#pragma once

#include "parallel/mesh.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/config/config.h"

namespace braid {

// The weights that a run began from. Only its first job reads them, so checkpoints record this, and
// a later job that names others is refused rather than silently ignoring them.
struct Provenance {
  // An empty path means that the key was not set, and an empty checksum that it is not known.
  struct Weights {
    std::string path;
    std::string checksum;

    NLOHMANN_DEFINE_TYPE_INTRUSIVE(Weights, path, checksum)
  };

  // For a new run. The checksums are left empty.
  static Provenance of(const Config& config);

  // Throws UnreadableFile.
  static Provenance of(const Manifest& manifest);

  // As a manifest's `state` has it.
  Json json() const;

  // Checksums the weights in `model.pretrained`. All ranks must call.
  void identify_pretrained(const Config& config, const Mesh& mesh);

  // Checksums the adapter in lora.from, if any.
  void identify_adapter(const Config& config);

  // Throws InputError, on rank 0 at least, if `config` names other initial weights. If the same
  // weights have moved, it records their new paths. All ranks must call.
  void confirm(const Config& config, const Mesh& mesh);

  Weights pretrained;
  std::string pretrained_files;  // see pretrained_stamp()
  Weights branch;                // checkpoint.from
  int64_t branch_step = 0;
  std::string restore;  // checkpoint.restore, as JSON
  double init_std = 0;
  Weights adapter;  // lora.from

 private:
  void confirm_pretrained(const std::string& name, const Config& config, const Mesh& mesh);
  void confirm_adapter(const std::string& from, const Config& config);
  void confirm_branch(const std::string& from, const Config& config);
};

}  // namespace braid
