#pragma once

#include <filesystem>

#include "parallel/mesh.h"
#include "parallel/parameter.h"
#include "runtime/config/health_config.h"
#include "utils/device_event.h"

namespace braid {

// Carries out this rank's drills, as resolve_drills() gives them. All but `slow` happen once in a
// run, however often it restarts: each leaves a mark in the run folder.
class FaultInjector final : private Watcher {
 public:
  FaultInjector(const std::vector<Drill>& all, const Mesh& mesh, const ParameterSet& parameters,
                std::filesystem::path run);

  void begin_step(int64_t step);
  void end_step() { in_step_ = false; }  // evaluations are not disturbed

  // Whether this step's activations are to be made NaN.
  bool injects_nan() const { return step_ <= nan_until_; }

  // Call just before a hash check. Any sooner, and the update might overwrite the bit. `checked`
  // gives the form of a weight that the check will compare.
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
