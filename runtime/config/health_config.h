#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "utils/text.h"

// The config's `health` section: hang timeout, hash checks, stragglers and fault injection.
namespace braid {

enum class Fault : uint8_t { slow, flip, crash, hang, nan };
inline constexpr std::array kFaultNames{"slow", "flip", "crash", "hang", "nan"};

enum class DrillPhase : uint8_t { forward, backward, data };

// An injected fault.
struct Drill {
  Fault fault = Fault::slow;
  int64_t rank = 0;
  int64_t step = 5;  // the first at which a rank has a timing baseline

  DrillPhase phase = DrillPhase::forward;  // for `slow`, `crash` and `hang`
  std::optional<double> ms;                // for `slow`
  std::optional<int64_t> until;            // for `slow` and `nan`
  std::optional<std::string> tensor;       // for `flip`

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
