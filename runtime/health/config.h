#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braid {

enum class Fault : uint8_t { slow, flip };
enum class DrillPhase : uint8_t { forward, backward, data };

// A rehearsed fault.
struct Drill {
  Fault fault = Fault::slow;
  int64_t rank = 0;
  int64_t step = 5;  // the first at which a rank has a past to be compared with

  // Of `slow`.
  DrillPhase phase = DrillPhase::forward;
  std::optional<double> ms;
  std::optional<int64_t> until;

  // Of `flip`.
  std::optional<std::string> tensor;
};

struct HealthConfig {
  int64_t hash_check_every = 100;
  bool straggler_enabled = true;
  std::vector<Drill> drills;
};

}  // namespace braid
