#include "runtime/config/key_makers.h"
#include "runtime/config/object_keys.h"

namespace braid {
namespace {

using namespace value_types;  // NOLINT(google-build-using-namespace): the table's vocabulary

// The keys that apply to this drill's fault.
std::vector<Key> drill_keys(Drill& drill) {
  std::vector<Key> keys{
      required(key("fault", drill.fault, Choice<Fault>{{kFaultNames.begin(), kFaultNames.end()}},
                   "What goes wrong")),
      required(key("rank", drill.rank, kStepCountOrZero, "On which rank")),
      key("step", drill.step, kStepCount, "In which step")};
  const Fault fault = drill.fault;
  if (fault == Fault::flip)
    keys.push_back(nullable("tensor", drill.tensor, Text{"a parameter's name"},
                            "For `flip`: in which parameter"));
  if (fault != Fault::flip && fault != Fault::nan) {
    keys.push_back(choice("phase", drill.phase, {"forward", "backward", "data"},
                          "For `slow`, `crash` and `hang`: in which part of the step"));
  }
  if (fault == Fault::slow) {
    keys.push_back(
        nullable("ms", drill.ms, Real{"from 0 to 60,000", 0, 6e4}, "For `slow`: the delay"));
  }
  if (fault == Fault::slow || fault == Fault::nan)
    keys.push_back(
        nullable("until", drill.until, kStepCount, "For `slow` and `nan`: the last step"));
  return keys;
}

struct DrillList {
  static std::string expected() {
    return R"(a list of drills, as '[{"fault": "slow", "rank": 1, "step": 5}]')";
  }
  static std::optional<std::vector<Drill>> read(const Json& json) {
    std::vector<Drill> drills;
    for (const Json& item : as_list(json)) {
      if (!item.is_object()) return {};
      drills.push_back(read_object("health.drill", item, drill_keys));
    }
    return drills;
  }
  static Json schema() {
    return one_or_list_of(object_schema(drill_keys, &Drill::fault, kFaultNames.size()));
  }
  static Json write(const std::vector<Drill>& drills) {
    Json list = Json::array();
    for (Drill drill : drills) list.push_back(write_object(drill_keys(drill)));
    return list;
  }
};

}  // namespace

std::vector<Key> health_keys(HealthConfig& health) {
  return {
      key("health.timeout_s", health.timeout_seconds,
          Real{"of seconds from 1 to 600,000, or 0 for never", 0, 6e5,
               [](double x) { return x == 0 || x >= 1; }},
          "A job that makes no progress for this long [has hung](failures.md#hangs); 0: never"),
      key("health.hash_check_every", health.hash_check_every, kStepCountOrZero,
          "Steps between [hash checks](health.md#hash-checks); the last step, each outer sync of "
          "islands and each save have one too. 0: none."),
      key("health.straggler.enabled", health.straggler_enabled, Flag{},
          "Whether the [straggler detector](health.md#stragglers) starts on; the monitor can "
          "toggle it"),
      key("health.drill", health.drills, DrillList{},
          "[Injected faults](health.md#drills), as `[{\"fault\": \"slow\", \"rank\": 1, \"step\": "
          "5}]`"),
  };
}

}  // namespace braid
