#pragma once

#include "parallel/comm/topology.h"
#include "runtime/config/config.h"

namespace braid {

// The keys of a config that a plan chooses.
struct ParallelLayout {
  ParallelConfig parallel;
  int64_t micro_batch = 1;
  Recompute recompute = Recompute::none;
  bool distributed = true;
  bool shard_weights = false;

  static ParallelLayout of(const Config& config);
  void apply_to(Config& config) const;

  // What `config` has for the keys that it pins, and the defaults for the rest.
  static ParallelLayout pinned_in(const Config& config);

  static bool has_pins(const Config& config);

  // Whether it has a schedule, chunks or a partition that would mean nothing on one stage.
  bool asks_for_stages() const;

  // The `key=value`s that give it to `braid train`, whatever the file of `config` says of them.
  std::vector<std::string> overrides_for(const Config& config) const;
};

}  // namespace braid
