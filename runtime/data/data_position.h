#pragma once

#include "runtime/data/datasets.h"

namespace braid {

// The data loader's checkpoint state (consumed samples), which survives config changes.
struct DataPosition {
  struct File {
    std::string path;
    std::string fingerprint;
  };

  // Identified by content, so that its files can move.
  struct Source {
    std::vector<File> files;
    int64_t taken = 0;  // samples consumed before blend_start
  };

  static DataPosition first(const Datasets& data) { return DataPosition().migrated_to(data); }

  // Maps this position onto `data`. Each source keeps its progress, and a changed blend starts
  // here. Throws InputError if a source's files have changed.
  DataPosition migrated_to(const Datasets& data) const;

  // The sample order from here on. `data` must match this position. No seed: no shuffle.
  SampleOrder order(const Datasets& data, std::optional<uint64_t> seed) const;

  // Whether the run has had a source with this content.
  bool has_had(const Corpus& corpus) const;

  // Per entry of data.train: the samples consumed before sample id `sample`.
  std::vector<int64_t> taken_before(int64_t sample) const;

  int64_t samples = 0;  // consumed so far, and so the next sample id
  int64_t sequence_length = 1;
  int64_t corpus_tokens = 0;  // in the training split

  // Every source that the run has used, in order of first use; the index seeds its shuffle. If a
  // checkpoint lists none, the config's are assumed.
  std::vector<Source> sources;

  std::vector<size_t> blended;  // per entry of data.train: its index in `sources`
  Blend blend;
  int64_t blend_start = 0;
};

using FileFingerprints = std::vector<DataPosition::File>;

FileFingerprints files_of(const Corpus& corpus);

// The first file whose content changed at the same path.
std::optional<std::string> replaced_file(const FileFingerprints& now, const FileFingerprints& then);

// How the files differ from an earlier source with common paths, and what to do about it.
std::optional<std::string> describe_file_changes(const FileFingerprints& now,
                                                 const FileFingerprints& then);

}  // namespace braid
