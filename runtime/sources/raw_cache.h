#pragma once

#include "runtime/config/data_config.h"
#include "runtime/hugging_face/tokenizer.h"

namespace braid {

class FlightRecorder;
class WorkLock;

// A content-addressed cache of tokenized raw data, which any ranks and jobs may share. A helper
// process makes each .bin/.idx pair once, and it appears atomically. A hit needs no Python.
class RawDataCache {
 public:
  // `flight_recorder` must outlive it. Throws InputError, as entry_for() does.
  RawDataCache(const DataConfig& config, const Tokenizer& tokenizer, std::string tokenizer_name,
               FlightRecorder& recorder);

  // `files` is `entry` expanded, and `key` is its config key, for messages.
  PreparedEntry entry_for(const DataEntry& entry, const std::vector<std::string>& files,
                          std::string_view key) const;

 private:
  struct PrepareTask {
    std::vector<std::string> files;
    std::string stats;         // their names, sizes and times
    Json settings;             // for the helper process
    std::string settings_key;  // a checksum of the settings, the tokenizer and the template
    std::string label;
  };

  std::string content_checksum(const PrepareTask& task) const;
  PreparedEntry find_or_prepare(const PrepareTask& task, const std::string& name) const;
  void prepare(const PrepareTask& task, const std::filesystem::path& folder, WorkLock& lock) const;

  std::filesystem::path folder_;
  std::map<std::string, std::string> tokenizer_files_;
  std::string tokenizer_name_;
  Json settings_;
  std::string settings_key_;
  FlightRecorder& recorder_;
};

}  // namespace braid
