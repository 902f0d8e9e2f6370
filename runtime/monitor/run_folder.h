#pragma once

#include <filesystem>
#include <fstream>

#include "runtime/config/config.h"
#include "runtime/monitor/records.h"

namespace braid {

// config.json and metrics.jsonl, which one rank writes. Each record is flushed as it is written.
class RunFolder {
 public:
  // Appends to the metrics that are there already. Throws InputError if it cannot write.
  explicit RunFolder(const Config& config);

  const std::filesystem::path& metrics_path() const { return metrics_path_; }
  bool had_metrics() const { return had_metrics_; }

  void record_step(const StepRecord& record);
  void record_eval(const EvalRecord& record);
  void record_end(int64_t step, std::string_view reason);

 private:
  void append(const std::string& line);

  std::filesystem::path metrics_path_;
  bool had_metrics_ = false;
  std::ofstream metrics_;
};

}  // namespace braid
