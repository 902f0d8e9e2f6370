#include "runtime/checkpoint/pruner.h"

#include "runtime/checkpoint/lease.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

// Without these keys, a manifest asks for no extra retention.
CheckpointConfig retention_in(const Json& config) {
  const auto count = [&](const char* pointer, int64_t otherwise) {
    const Json value = config.value(Json::json_pointer(pointer), Json());
    return value.is_number_unsigned() ? value.get<int64_t>() : otherwise;
  };
  return {.keep = count("/checkpoint/keep", 1), .keep_every = count("/checkpoint/keep_every", 0)};
}

// Ignores hidden files, which file systems and file browsers create.
bool has_added_files(const fs::path& folder, int64_t shards) {
  const auto is_shown = [](const fs::path& item) {
    return !item.filename().string().starts_with('.');
  };
  return std::count_if(fs::directory_iterator(folder), {}, is_shown) > shards + 1;
}

}  // namespace

std::vector<int64_t> Pruner::prune(int64_t step) {
  if (config_.keep == 0) return {};
  if (!has_listed_) {
    for (const Catalog::Entry& entry : catalog_.list()) candidates_.try_emplace(entry.step);
    has_listed_ = true;
  }
  std::vector<int64_t> removed;
  int64_t newer = 1;  // intact checkpoints kept so far
  for (auto next = candidates_.upper_bound(step); next != candidates_.end();) {
    const auto current = next++;
    auto& [older, summary] = *current;
    if (newer >= config_.keep && config_.keeps_forever(older)) {
      candidates_.erase(current);
      continue;
    }
    if (!refresh(older, summary) || !summary) continue;
    const CheckpointConfig& then = summary->saved_under;
    const bool is_permanent = then.keep == 0 || then.keeps_forever(older);
    if (newer >= config_.keep && is_permanent) {
      candidates_.erase(current);
    } else if (newer >= std::max(config_.keep, then.keep) && try_to_remove(older, *summary)) {
      removed.push_back(older);
      candidates_.erase(current);
    } else {
      ++newer;
    }
  }
  return removed;
}

// Returns whether the checkpoint looks intact.
bool Pruner::refresh(int64_t step, std::optional<Summary>& summary) const {
  const Catalog::Entry entry{step, catalog_.folder_of(step)};
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(entry.folder / kManifestName, error);
  if (error) return false;
  if (summary && summary->written == written) return entry.has_intact_shards(summary->shards);
  const std::optional<Manifest> manifest = entry.intact_manifest();
  if (manifest) summary = {written, manifest->index.files, retention_in(manifest->config)};
  return manifest.has_value();
}

bool Pruner::try_to_remove(int64_t step, const Summary& summary) const {
  const fs::path folder = catalog_.folder_of(step);
  if (has_added_files(folder, std::ssize(summary.shards)) || catalog_.has_link_to(step))
    return false;
  // Rename first, so that a kill cannot leave a half-deleted step folder.
  const fs::path doomed = catalog_.partial_folder_of(step, Catalog::kPruned);
  {
    const std::optional<CheckpointLease> lease = CheckpointLease::to_prune(folder);
    if (!lease) return false;
    fs::rename(folder, doomed);
  }
  fs::remove_all(doomed);  // after the lease's file is closed, or NFS would leave it behind
  return true;
}

}  // namespace braid
