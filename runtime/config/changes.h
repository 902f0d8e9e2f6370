#pragma once

#include "runtime/config/config.h"
#include "utils/json_text.h"

namespace braid {

struct Change {
  std::string key;
  Json before;
  Json after;

  std::string text() const { return key + ": " + json_text(before) + " -> " + json_text(after); }
};

// Against an earlier config_json(). Keys that it lacks, being from an earlier release, are equal.
std::vector<Change> config_changes(const Json& before, Config after);

// Those changes that ranks of one job must not have. Paths may differ from machine to machine.
std::vector<Change> rank_mismatches(const Json& rank_zeros, const Config& own);

// Those changes that would give the weights another shape or meaning. Both are resolved.
std::vector<Change> shape_changes(const ModelConfig& before, const ModelConfig& after);

// "model.layers is 2 there and 4 here, ...".
std::string differences_text(const std::vector<Change>& changes);

}  // namespace braid
