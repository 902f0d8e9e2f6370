#include "runtime/health/drills.h"

#include <thread>

namespace braid {
namespace {

constexpr double kLeastDefaultDelayMs = 50;

Activity::Kind activity_of(DrillPhase phase) {
  if (phase == DrillPhase::data) return Activity::Kind::load;
  return phase == DrillPhase::forward ? Activity::Kind::forward : Activity::Kind::backward;
}

// The lowest bit, which is the hardest to notice in any other way.
void flip_one_bit(const at::Tensor& weight) { weight.view(-1).view(at::kByte)[0].bitwise_xor_(1); }

}  // namespace

Drills::Drills(const std::vector<Drill>& all, const Mesh& mesh, const ParameterSet& parameters)
    : Watcher(mesh.watchers()), device_(mesh.device()), parameters_(parameters) {
  std::ranges::copy_if(all, std::back_inserter(drills_),
                       [&](const Drill& drill) { return drill.rank == mesh.rank(); });
}

void Drills::begin_step(int64_t step) {
  step_ = step;
  in_step_ = true;
  if (drills_.empty() || has_delayed_) return;
  const std::optional<Instant> before = std::exchange(step_start_, Instant(device_));
  if (!before || !step_start_ || ++steps_timed_ == 1) return;  // the first step warms up
  const double seconds = step_start_->seconds_since(*before);
  shortest_step_seconds_ = std::min(seconds, shortest_step_seconds_.value_or(seconds));
}

double Drills::default_delay_ms() const {
  return std::max(shortest_step_seconds_.value_or(0) * 1000, kLeastDefaultDelayMs);
}

void Drills::enter(const Activity& activity) {
  if (!in_step_) return;
  for (const Drill& drill : drills_) {
    const bool is_due =
        drill.fault == Fault::slow && step_ >= drill.step && step_ <= drill.until.value_or(step_);
    const Activity::Kind target = activity_of(drill.phase);
    if (!is_due || activity.kind != target || activity.micro_batch != 0) continue;
    has_delayed_ = true;
    Instant(device_).wait();  // or a GPU would work on through the delay
    std::this_thread::sleep_for(
        std::chrono::duration<double, std::milli>(drill.ms.value_or(default_delay_ms())));
  }
}

void Drills::flip_due_bits() {
  const auto is_due = [&](const Drill& drill) {
    return drill.fault == Fault::flip && drill.step <= step_;
  };
  for (const Parameter& parameter : parameters_) {
    const auto hits = [&](const Drill& drill) {
      return is_due(drill) && drill.tensor == parameter.placement().name;
    };
    if (std::ranges::any_of(drills_, hits)) flip_one_bit(parameter.weight());
  }
  std::erase_if(drills_, is_due);
}

}  // namespace braid
