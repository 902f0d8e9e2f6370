#pragma once

#include "parallel/mesh.h"
#include "parallel/parameter.h"
#include "runtime/health/config.h"
#include "utils/instant.h"

namespace braid {

// Carries out this rank's drills, as resolve_drills() gives them.
class Drills final : private Watcher {
 public:
  Drills(const std::vector<Drill>& all, const Mesh& mesh, const ParameterSet& parameters);

  void begin_step(int64_t step);
  void end_step() { in_step_ = false; }  // evaluations are not delayed

  // Call just before a hash check. Any sooner, and the update might overwrite the bit.
  void flip_due_bits();

 private:
  void enter(const Activity& activity) override;
  void leave(const Activity& /*activity*/) override {}
  double default_delay_ms() const;

  std::vector<Drill> drills_;
  at::Device device_;
  const ParameterSet& parameters_;
  int64_t step_ = 0;
  int64_t steps_timed_ = 0;
  std::optional<Instant> step_start_;
  std::optional<double> shortest_step_seconds_;
  bool in_step_ = false;
  bool has_delayed_ = false;
};

}  // namespace braid
