#pragma once

#include <filesystem>

#include "parallel/mesh.h"
#include "parallel/parameter.h"
#include "runtime/config/health_config.h"
#include "utils/device_event.h"

namespace braid {

// Fault injection: runs this rank's `health.drill` entries, from resolve_drills(). All but `slow`
// fire once per run, across restarts: each leaves a marker in the run folder.
class FaultInjector final : private Watcher {
 public:
  FaultInjector(const std::vector<Drill>& all, const Mesh& mesh, const ParameterSet& parameters,
                std::filesystem::path run);

  void begin_step(int64_t step);
  void end_step() { in_step_ = false; }  // no faults in evaluation

  bool injects_nan() const { return step_ <= nan_until_; }

  // Call just before a hash check, so that no update overwrites the bit. `checked` returns the
  // tensor that the check will hash for a parameter.
  void flip_due_bits(const std::function<at::Tensor(const Parameter&)>& checked);

 private:
  void enter(const Activity& activity) override;
  void leave(const Activity& /*activity*/) override {}
  void time_step();
  void delay(const Drill& drill);
  bool claim(const Drill& drill) const;

  std::vector<Drill> drills_;
  at::Device device_;
  const ParameterSet& parameters_;
  std::filesystem::path run_;
  int64_t step_ = 0;
  int64_t nan_until_ = 0;
  int64_t steps_timed_ = 0;
  std::optional<DeviceEvent> step_start_;
  std::optional<double> shortest_step_seconds_;
  bool in_step_ = false;
  bool has_delayed_ = false;
};

}  // namespace braid
