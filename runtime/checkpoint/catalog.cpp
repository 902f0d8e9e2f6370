#include "runtime/checkpoint/catalog.h"

#include <charconv>
#include <fstream>
#include <iomanip>

#include "runtime/checkpoint/manifest.h"
#include "utils/output_file.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStepPrefix = "step-";
constexpr const char* kPartialPrefix = "partial-";
constexpr const char* kPassedOverName = "passed-over.txt";

std::string step_name(int64_t step) {
  return concat(kStepPrefix, std::setfill('0'), std::setw(8), step);
}

std::optional<int64_t> step_in(const std::string& name) {
  if (!name.starts_with(kStepPrefix)) return {};
  int64_t step = 0;
  std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
  return step_name(step) == name ? std::optional(step) : std::nullopt;
}

// Absent unless it looks intact.
std::optional<Manifest> sound_manifest(const Catalog::Entry& entry) {
  try {
    Manifest manifest = read_manifest(entry.folder);
    if (manifest.step != entry.step || entry.is_passed_over()) return {};
    const auto is_whole = [](const StoredFile& file) {
      return file.seal && std::cmp_equal(fs::file_size(file.path), file.seal->bytes);
    };
    if (!std::ranges::all_of(manifest.index.files, is_whole)) return {};
    return manifest;
  } catch (const std::runtime_error&) {
    return {};
  }
}

// A run that goes on with another checkpoint.keep_every keeps what it was promised before.
bool was_saved_for_good(const Manifest& manifest) {
  const Json every = manifest.config.value("/checkpoint/keep_every"_json_pointer, Json());
  return every.is_number_unsigned() &&
         CheckpointConfig{.keep_every = every.get<int64_t>()}.keeps_for_good(manifest.step);
}

// File systems and file browsers leave hidden ones.
bool has_added_files(const fs::path& folder, const Manifest& manifest) {
  const auto is_shown = [](const fs::path& item) {
    return !item.filename().string().starts_with('.');
  };
  return std::count_if(fs::directory_iterator(folder), {}, is_shown) >
         std::ssize(manifest.index.files) + 1;
}

}  // namespace

bool Catalog::Entry::looks_intact() const { return sound_manifest(*this).has_value(); }

bool Catalog::Entry::is_passed_over() const { return fs::exists(folder / kPassedOverName); }

fs::path Catalog::folder_of(int64_t step) const { return folder_ / step_name(step); }

fs::path Catalog::partial_folder_of(int64_t step, const std::string& job) const {
  return folder_ / concat(kPartialPrefix, step, '-', job);
}

std::vector<Catalog::Entry> Catalog::list() const {
  std::vector<Entry> entries;
  std::error_code error;
  for (const fs::path& item : fs::directory_iterator(folder_, error)) {
    if (const std::optional<int64_t> step = step_in(item.filename()))
      entries.push_back({*step, item});
  }
  // Only a folder that is surely absent is an empty one: not a failing disk, nor a link to a file
  // system that is not mounted.
  std::error_code ignored;
  if (error && fs::symlink_status(folder_, ignored).type() != fs::file_type::not_found) {
    throw InputError("cannot look for checkpoints in '", folder_.string(), "': ", error.message());
  }
  std::ranges::sort(entries, std::greater(), &Entry::step);
  return entries;
}

void Catalog::publish(const fs::path& partial, int64_t step) const {
  sync_folder(partial);
  const fs::path name = folder_of(step);
  for (int number = 1; fs::exists(fs::symlink_status(name)); ++number) {
    const fs::path aside = concat(name.string(), ".passed-over-", number);
    if (!fs::exists(aside)) fs::rename(name, aside);
  }
  fs::rename(partial, name);
  sync_folder(folder_);
  sync_folder(folder_.parent_path());
}

std::vector<int64_t> Catalog::prune(const CheckpointConfig& config, int64_t step) const {
  if (config.keep == 0) return {};
  std::vector<int64_t> removed;
  int64_t kept = 1;
  for (const Entry& entry : list()) {
    if (entry.step >= step || (kept >= config.keep && config.keeps_for_good(entry.step))) continue;
    const std::optional<Manifest> manifest = sound_manifest(entry);
    if (!manifest || kept++ < config.keep) continue;
    if (was_saved_for_good(*manifest) || has_added_files(entry.folder, *manifest)) continue;
    // It loses its name first, so that a kill cannot leave half a checkpoint that has one.
    const fs::path doomed = partial_folder_of(entry.step, "pruned");
    fs::rename(entry.folder, doomed);
    fs::remove_all(doomed);
    removed.push_back(entry.step);
  }
  return removed;
}

void Catalog::remove_partial_folders() const {
  std::error_code ignored;  // what stays is only in the way of the disk
  for (const fs::path& item : fs::directory_iterator(folder_, ignored)) {
    if (item.filename().string().starts_with(kPartialPrefix)) fs::remove_all(item, ignored);
  }
}

std::optional<fs::path> run_that_holds(const fs::path& path) {
  std::error_code ignored;
  for (fs::path part = fs::weakly_canonical(path, ignored); part.has_relative_path();
       part = part.parent_path()) {
    const Catalog catalog(part.parent_path());
    if (catalog.folder() == part && !catalog.list().empty()) return part.parent_path();
  }
  return {};
}

void mark_passed_over(const fs::path& checkpoint, const std::string& reason) {
  std::ofstream(checkpoint / kPassedOverName) << reason << '\n';
}

void mark_intact(const fs::path& checkpoint) {
  std::error_code ignored;
  fs::remove(checkpoint / kPassedOverName, ignored);
}

}  // namespace braid
