#pragma once

#include "runtime/data/datasets.h"

namespace braid {

// How far a run is in its data, in terms that outlive a change of config.
struct DataPosition {
  struct File {
    std::string path;
    std::string fingerprint;
  };

  // A source is known by its files' content, so that it can move.
  struct Source {
    std::vector<File> files;
    int64_t taken = 0;  // samples, before the blend began
  };

  static DataPosition first(const Datasets& data);

  // Where this position lies in `data`. Each source keeps its place; a new blend begins here.
  // Throws InputError if a source has changed.
  DataPosition migrated_to(const Datasets& data) const;

  // The order from here on, in the data that it was made for. Without a seed it is not shuffled.
  SampleOrder order(const Datasets& data, std::optional<uint64_t> seed) const;

  // Whether the run has had a source with this content.
  bool has_had(const Corpus& corpus) const;

  // By entry of data.train: its samples before place `sample`.
  std::vector<int64_t> taken_before(int64_t sample) const;

  int64_t samples = 0;  // the number of the next one
  int64_t sequence_length = 1;
  int64_t corpus_tokens = 0;  // those for training

  // All that the run has ever had, by their first use, which gives each its own shuffle. A
  // checkpoint that lists none is taken to be of the config's.
  std::vector<Source> sources;

  std::vector<size_t> blended;  // by entry of data.train: which of the sources it is
  Blend blend;
  int64_t blend_start = 0;
};

using FileFingerprints = std::vector<DataPosition::File>;

FileFingerprints files_of(const Corpus& corpus);

// The first that has another content than it had at the same path.
std::optional<std::string> replaced_file(const FileFingerprints& now, const FileFingerprints& then);

// How the files differ from those of an earlier source, if they have any in common, and the mend.
std::optional<std::string> describe_file_changes(const FileFingerprints& now,
                                                 const FileFingerprints& then);

}  // namespace braid
