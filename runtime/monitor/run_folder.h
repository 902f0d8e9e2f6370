#pragma once

#include <filesystem>
#include <fstream>

#include "runtime/config/config.h"
#include "runtime/monitor/records.h"

namespace braid {

// config.json and metrics.jsonl, which one rank writes. Each record is flushed as it is written.
class RunFolder {
 public:
  // The same config as last time appends to that run's metrics. Any other moves that run's files
  // into earlier/. Throws InputError if it cannot write, or if the folder has a config.json of the
  // user's.
  explicit RunFolder(const Config& config);

  const std::filesystem::path& metrics_path() const { return metrics_path_; }

  // What became of an earlier run in this folder. Empty if there was none.
  const std::string& notice() const { return notice_; }

  void record_step(const StepRecord& record);
  void record_eval(const EvalRecord& record);
  void record_end(int64_t step, std::string_view reason);

 private:
  void append(const std::string& line);

  std::filesystem::path metrics_path_;
  std::string notice_;
  std::ofstream metrics_;
};

}  // namespace braid
