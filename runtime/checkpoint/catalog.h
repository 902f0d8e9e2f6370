#pragma once

#include <filesystem>
#include <vector>

#include "runtime/checkpoint/manifest.h"

namespace braid {

// The checkpoints/ folder of a run. Only the holder of the run's lock may change it.
class Catalog {
 public:
  struct Entry {
    int64_t step;
    std::filesystem::path folder;

    // As far as can be seen without reading its shards, and it has not been passed over.
    bool looks_intact() const { return intact_manifest().has_value(); }
    std::optional<Manifest> intact_manifest() const;

    // The same, for one whose manifest has been read and lists `shards`.
    bool has_intact_shards(const std::vector<StoredFile>& shards) const;

    // By a job of its run, which went on from an earlier one.
    bool is_marked_corrupt() const;
  };

  explicit Catalog(const std::filesystem::path& run) : folder_(run / "checkpoints") {}

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path folder_of(int64_t step) const;

  // Those that were once complete, newest first. Throws InputError if it cannot look.
  std::vector<Entry> list() const;

  // The newest checkpoint that a user has renamed, or put in a folder of their own here, and list()
  // leaves out.
  std::optional<Entry> newest_renamed() const;

  // Whether a user's link here, such as `best`, leads to that checkpoint.
  bool has_link_to(int64_t step) const;

  // In place of a job's name, for a checkpoint that is being removed.
  static constexpr const char* kPruned = "pruned";

  // Where a save is written. `job`, in hexadecimal, keeps a dead job's last ranks out of its
  // successor's folders.
  std::filesystem::path partial_folder_of(int64_t step, const std::string& job) const;

  // Gives a complete save its name, and returns once the disk has that. Whatever had the name,
  // which can only be a checkpoint that was passed over, is moved aside.
  void publish(const std::filesystem::path& partial, int64_t step) const;

  // What killed jobs left: unfinished saves, and half-pruned ones.
  void remove_partial_folders() const;

 private:
  std::filesystem::path folder_;
};

// The run to whose checkpoints/ `path` belongs, at any depth, if there is one.
std::optional<std::filesystem::path> enclosing_run(const std::filesystem::path& path);

// Leaves the reason in the checkpoint's folder, if it can, which keeps it from being pruned.
void mark_corrupt(const std::filesystem::path& checkpoint, const std::string& reason);

// Takes that back, for one that has since been read.
void mark_intact(const std::filesystem::path& checkpoint);

}  // namespace braid
