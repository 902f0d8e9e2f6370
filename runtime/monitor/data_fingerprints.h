#pragma once

#include "runtime/config/train_config.h"
#include "runtime/data/data_position.h"

namespace braid {

// Fingerprints of a run's data, kept in its folder. They catch what a checkpoint cannot: training
// files that change before the first save, and validation sets that change at any time.
struct DataFingerprints {
  struct Set {
    std::string name;
    FileFingerprints files;  // none for that of data.split
    std::string samples;     // equal if the losses can be compared
    int64_t curve = 1;       // counts the different sets that have had this name
  };

  static DataFingerprints of(const DataConfig& config, const TrainConfig& train,
                             const Datasets& data);

  // Absent if the run has none that can be read.
  static std::optional<DataFingerprints> read(const std::filesystem::path& run);

  // Throws std::system_error.
  void write(const std::filesystem::path& run) const;

  // For a job that starts from step 1 again. Throws InputError if a training file has changed.
  void check_restart(const DataFingerprints& earlier, const std::filesystem::path& run) const;

  // For a resumed job. A set with other samples begins a new curve, and gets a notice. Throws
  // InputError if a set's file has been replaced.
  std::vector<std::string> check_resume(const DataFingerprints& earlier);

  const Set* set_named(const std::string& name) const;

  std::string directory;                   // that the config's paths are relative to
  std::vector<FileFingerprints> training;  // by entry, with absolute paths
  std::vector<Set> validation;
};

}  // namespace braid
