#pragma once

#include <filesystem>
#include <functional>

#include "runtime/config/config.h"
#include "runtime/monitor/data_fingerprints.h"
#include "runtime/monitor/metrics_file.h"
#include "runtime/monitor/run_lock.h"
#include "runtime/monitor/tensorboard.h"

namespace braid {

// The files of a run, which one rank writes. Each record is flushed as it is written.
class RunFolder {
 public:
  // Makes the folder and takes its lock, and changes nothing else. Throws InputError if it cannot
  // write, if a live job has it, or if it has a config.json of the user's.
  // Once it has begun, a record that cannot be written is only a reason to `warn`.
  RunFolder(const Config& config, std::function<void(const std::string&)> warn);

  // Starts this job's records. One that `continues` from a checkpoint of this run appends to its
  // metrics, and so does one of the same config; any other first moves them into earlier/.
  // `monitor_url` is empty if there is no monitor. Returns notices. Throws InputError, and changes
  // nothing, if the data has changed under the run.
  std::vector<std::string> begin(int64_t first_step, bool continues, DataFingerprints data,
                                 const std::string& monitor_url);

  const RunHandle& run() const { return run_; }

  // Which of the curves of that name a validation set's losses belong to, from 1.
  int64_t curve_of(const std::string& set) const;

  // Returns the record. Steps, meetings and evaluations go to TensorBoard's file too.
  Json record(std::string_view event, int64_t step, const Json& fields);

  // Returns where.
  std::filesystem::path write_trace(const std::string& text) const;

 private:
  std::vector<std::string> check_data(DataFingerprints data, bool continues);
  void append(const Json& record);
  void write_scalars(int64_t step, const std::string& prefix, const Json& fields);

  std::function<void(const std::string&)> warn_;
  std::string config_text_;
  RunHandle run_;
  RunLock lock_;
  DataFingerprints data_;
  std::optional<MetricsFile> metrics_;
  bool is_behind_ = false;
  std::optional<TensorBoardFile> tensorboard_;
};

}  // namespace braid
