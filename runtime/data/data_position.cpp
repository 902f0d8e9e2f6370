#include "runtime/data/data_position.h"

#include <map>

#include "utils/hash.h"

namespace braid {
namespace {

bool have_same_content(const FileFingerprints& one, const FileFingerprints& other) {
  return std::ranges::equal(one, other, {}, &DataPosition::File::fingerprint,
                            &DataPosition::File::fingerprint);
}

using FilesByPath = std::map<std::filesystem::path, const DataPosition::File*>;

FilesByPath by_path(const FileFingerprints& files) {
  const std::filesystem::path here = std::filesystem::current_path();
  FilesByPath map;
  for (const DataPosition::File& file : files) map[(here / file.path).lexically_normal()] = &file;
  return map;
}

// Finds or adds `corpus` in position.sources, whose first `earlier` come from the checkpoint.
size_t source_for(const Corpus& corpus, DataPosition& position, size_t earlier) {
  FileFingerprints files = files_of(corpus);
  std::vector<DataPosition::Source>& sources = position.sources;
  std::optional<size_t> found;
  for (size_t i = 0; i < earlier; ++i) {
    if (!have_same_content(sources[i].files, files) || std::ranges::count(position.blended, i) > 0)
      continue;
    const bool has_same_name = sources[i].files.front().path == files.front().path;
    if (!found || has_same_name) found = i;
    if (has_same_name) break;
  }
  for (size_t i = 0; i < earlier && !found; ++i) {
    if (const std::optional<std::string> how = describe_file_changes(files, sources[i].files)) {
      throw InputError(corpus.subject(),
                       " has changed since the checkpoint, so its position is lost: ", *how,
                       ". Or begin the data afresh, in another output, with checkpoint.from and "
                       R"(checkpoint.restore='["weights","optimizer","step"]')");
    }
  }
  if (!found) sources.emplace_back();
  const size_t source = found.value_or(sources.size() - 1);
  sources[source].files = std::move(files);
  return source;
}

// Without interleaving, resume at the first source with the fewest epochs, by backdating the blend.
void resume_round_robin(DataPosition& position) {
  const Blend& blend = position.blend;
  int64_t fewest_epochs = INT64_MAX;
  int64_t dealt = 0;
  for (size_t i = 0; i < position.blended.size(); ++i) {
    const int64_t share = blend.share_of(i);
    const int64_t taken = position.sources[position.blended[i]].taken;
    if (share == 0 || taken / share >= fewest_epochs) continue;
    fewest_epochs = taken / share;
    dealt = blend.ends[i] - share + taken % share;
  }
  position.blend_start -= dealt;
  const std::vector<int64_t> counts = blend.counts_in(dealt);
  for (size_t i = 0; i < counts.size(); ++i)
    position.sources[position.blended[i]].taken -= counts[i];
}

}  // namespace

FileFingerprints files_of(const Corpus& corpus) {
  FileFingerprints files;
  // Raw files are identified by their tokens, wherever the cache is.
  for (const std::string& raw : corpus.raw_files())
    files.push_back({raw, corpus.files().front().fingerprint()});
  if (!files.empty()) return files;
  for (const TokenFile& file : corpus.files())
    files.push_back({file.data().path, file.fingerprint()});
  return files;
}

std::optional<std::string> replaced_file(const FileFingerprints& now,
                                         const FileFingerprints& then) {
  const FilesByPath earlier = by_path(then);
  for (const auto& [path, file] : by_path(now)) {
    const auto same = earlier.find(path);
    if (same != earlier.end() && same->second->fingerprint != file->fingerprint) return file->path;
  }
  return {};
}

std::optional<std::string> describe_file_changes(const FileFingerprints& now,
                                                 const FileFingerprints& then) {
  const FilesByPath present = by_path(now);
  const FilesByPath earlier = by_path(then);
  std::optional<std::string> gained_or_lost;
  bool overlaps = false;
  for (const auto& [path, file] : present) {
    overlaps |= earlier.contains(path);
    if (earlier.contains(path)) continue;
    gained_or_lost =
        concat("it has gained '", file->path, "'. Give new files an entry of their own");
  }
  for (const auto& [path, file] : earlier) {
    if (!present.contains(path))
      gained_or_lost = concat("it has lost '", file->path, "'. Put that back");
  }
  if (overlaps && gained_or_lost) return gained_or_lost;
  const std::optional<std::string> path = replaced_file(now, then);
  if (!path) return {};
  return concat(
      "'", *path,
      "' is not the same, or what it is read with is not: an index, a mask, a \"format\", a "
      "tokenizer, a template or the rest of a raw glob. Put that back, and give the new "
      "data another name and an entry of its own");
}

bool DataPosition::has_had(const Corpus& corpus) const {
  const FileFingerprints files = files_of(corpus);
  const auto is_it = [&](const Source& source) { return have_same_content(source.files, files); };
  return sources.empty() || std::ranges::any_of(sources, is_it);
}

DataPosition DataPosition::migrated_to(const Datasets& data) const {
  const SampleOrder& training = data.training();
  const int64_t length = training.has_preference_pairs()
                             ? 1  // a pair is one sample at any data.sequence_length
                             : training.sources.front().samples->options().sequence_length;
  // The first sample of the new length that begins at or after the same token.
  const auto rescaled = [&](int64_t count) { return divide_up(count * sequence_length, length); };
  DataPosition next{.samples = rescaled(samples),
                    .sequence_length = length,
                    .corpus_tokens = data.training_tokens(),
                    .sources = sources,
                    .blend = training.blend,
                    .blend_start = blend_start};
  for (const SampleOrder::Source& source : training.sources)
    next.blended.push_back(source_for(source.samples->corpus(), next, sources.size()));
  const bool goes_on = next.blended == blended && next.blend == blend && length == sequence_length;
  if (goes_on || sources.empty()) return next;

  const std::vector<int64_t> taken = taken_before(samples);
  for (size_t i = 0; i < blended.size(); ++i) next.sources[blended[i]].taken = taken[i];
  for (Source& source : next.sources) source.taken = rescaled(source.taken);
  // The per-source counts are rounded up, so their sum may exceed the rounded total.
  int64_t all_taken = 0;
  for (const Source& source : next.sources) all_taken += source.taken;
  next.blend_start = next.samples = all_taken;
  if (!next.blend.interleaves) resume_round_robin(next);
  return next;
}

SampleOrder DataPosition::order(const Datasets& data, std::optional<uint64_t> seed) const {
  SampleOrder order = data.training();
  order.blend_start = blend_start;
  for (size_t i = 0; i < blended.size(); ++i) {
    order.sources[i].taken = sources[blended[i]].taken;
    if (!seed) continue;
    order.sources[i].shuffle_key =
        named_key(*seed, blended[i] == 0 ? "samples" : concat("samples of ", blended[i]));
  }
  return order;
}

std::vector<int64_t> DataPosition::taken_before(int64_t sample) const {
  std::vector<int64_t> taken = blend.counts_in(sample - blend_start);
  for (size_t i = 0; i < taken.size(); ++i) taken[i] += sources[blended[i]].taken;
  return taken;
}

}  // namespace braid
