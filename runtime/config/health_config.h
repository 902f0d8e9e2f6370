#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "utils/text.h"

namespace braid {

enum class Fault : uint8_t { slow, flip, crash, hang, nan };
inline constexpr std::array kFaultNames{"slow", "flip", "crash", "hang", "nan"};

enum class DrillPhase : uint8_t { forward, backward, data };

// A rehearsed fault.
struct Drill {
  Fault fault = Fault::slow;
  int64_t rank = 0;
  int64_t step = 5;  // the first at which a rank has a past to be compared with

  DrillPhase phase = DrillPhase::forward;  // of `slow`, `crash` and `hang`
  std::optional<double> ms;                // of `slow`
  std::optional<int64_t> until;            // of `slow` and `nan`
  std::optional<std::string> tensor;       // of `flip`

  std::string name() const {
    return concat(kFaultNames.at(static_cast<size_t>(fault)), "-of-rank-", rank, "-at-step-", step);
  }
};

struct HealthConfig {
  double timeout_seconds = 120;  // 0: never
  int64_t hash_check_every = 100;
  bool straggler_enabled = true;
  std::vector<Drill> drills;
};

}  // namespace braid
