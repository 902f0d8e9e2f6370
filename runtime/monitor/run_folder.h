#pragma once

#include <filesystem>
#include <fstream>

#include "runtime/config/config.h"
#include "runtime/monitor/tensorboard.h"

namespace braid {

// The files of a run, which one rank writes. Each record is flushed as it is written.
class RunFolder {
 public:
  // The same config as last time appends to that run's metrics. Any other moves that run's files
  // into earlier/. Throws InputError if it cannot write, or if the folder has a config.json of the
  // user's. `monitor_url` is empty if there is no monitor.
  RunFolder(const Config& config, const std::string& monitor_url);

  const std::filesystem::path& metrics_path() const { return metrics_path_; }

  // What became of an earlier run in this folder. Empty if there was none.
  const std::string& notice() const { return notice_; }

  // Returns the record. Steps and evaluations go to TensorBoard's file too.
  Json record(std::string_view event, int64_t step, const Json& fields);

  // Returns where.
  std::filesystem::path write_trace(const std::string& text) const;

 private:
  void append(const std::string& line);

  std::filesystem::path metrics_path_;
  std::string notice_;
  std::ofstream metrics_;
  std::optional<TensorBoardFile> tensorboard_;
};

}  // namespace braid
