#pragma once

#include <map>

#include "runtime/health/spike_detector.h"
#include "runtime/monitor/reporter.h"

namespace braid {

// On the reporter's rank: reports each loss spike, with the files behind it and the way back.
class SpikeWatch {
 public:
  SpikeWatch(const Config& config, SampleOrder order, Reporter& reporter);

  // Call when the position has advanced to a step, and later with that step's record.
  void begin_step(const Position& position);
  void add(const StepRecord& record);

  // Reports a spike that the job ends in.
  void finish();

 private:
  struct BatchUsed {
    int64_t number;  // as data.skip_steps counts
    int64_t first_place;
  };

  void report(const Spike& spike);
  Json files_behind(const Spike& spike) const;
  std::vector<std::string> overrides_for(const Spike& spike) const;
  std::optional<std::filesystem::path> keep_checkpoint_before(const Spike& spike) const;

  const Config& config_;
  SampleOrder order_;
  Reporter& reporter_;
  SpikeDetector detector_;
  std::map<int64_t, BatchUsed> batches_;  // by step: the latest
};

}  // namespace braid
