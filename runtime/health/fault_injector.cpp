#include "runtime/health/fault_injector.h"

#include <csignal>
#include <iostream>
#include <thread>

#include "utils/run_files.h"

namespace braid {
namespace {

constexpr double kMinDefaultDelayMs = 50;

Activity::Kind activity_of(DrillPhase phase) {
  if (phase == DrillPhase::data) return Activity::Kind::load;
  return phase == DrillPhase::forward ? Activity::Kind::forward : Activity::Kind::backward;
}

// The lowest bit, which is the hardest to notice otherwise.
void flip_one_bit(const at::Tensor& weight) { weight.view(-1).view(at::kByte)[0].bitwise_xor_(1); }

}  // namespace

FaultInjector::FaultInjector(const std::vector<Drill>& all, const Mesh& mesh,
                             const ParameterSet& parameters, std::filesystem::path run)
    : Watcher(mesh.watchers()),
      device_(mesh.device()),
      parameters_(parameters),
      run_(std::move(run)) {
  std::ranges::copy_if(all, std::back_inserter(drills_),
                       [&](const Drill& drill) { return drill.rank == mesh.rank(); });
}

void FaultInjector::begin_step(int64_t step) {
  step_ = step;
  in_step_ = true;
  for (const Drill& drill : drills_) {
    if (drill.fault != Fault::nan || drill.step != step || !claim(drill)) continue;
    nan_until_ = std::max(nan_until_, drill.until.value_or(step));
  }
  time_step();
}

bool FaultInjector::claim(const Drill& drill) const {
  const bool is_first_time = create_directories(run_ / kDrillsName / drill.name());
  if (is_first_time)
    std::cerr << concat("braid: health.drill: ", replace_all(drill.name(), "-", " "), '\n');
  return is_first_time;
}

void FaultInjector::time_step() {
  if (drills_.empty() || has_delayed_) return;
  const std::optional<DeviceEvent> before = std::exchange(step_start_, DeviceEvent(device_));
  if (!before || !step_start_ || ++steps_timed_ == 1) return;  // the first step warms up
  const double seconds = step_start_->seconds_since(*before);
  shortest_step_seconds_ = std::min(seconds, shortest_step_seconds_.value_or(seconds));
}

void FaultInjector::delay(const Drill& drill) {
  has_delayed_ = true;
  const double usual = std::max(shortest_step_seconds_.value_or(0) * 1000, kMinDefaultDelayMs);
  DeviceEvent(device_).wait();  // or a GPU would work on through the delay
  std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(drill.ms.value_or(usual)));
}

void FaultInjector::enter(const Activity& activity) {
  if (!in_step_ || activity.micro_batch != 0 || activity.chunk != 0) return;
  for (const Drill& drill : drills_) {
    if (activity.kind != activity_of(drill.phase) || step_ < drill.step) continue;
    if (drill.fault == Fault::slow && step_ <= drill.until.value_or(step_)) delay(drill);
    const bool is_fatal = drill.fault == Fault::crash || drill.fault == Fault::hang;
    if (!is_fatal || step_ != drill.step || !claim(drill)) continue;
    if (drill.fault == Fault::crash) std::raise(SIGKILL);
    while (true) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void FaultInjector::flip_due_bits(const std::function<at::Tensor(const Parameter&)>& checked) {
  std::erase_if(drills_, [&](const Drill& drill) {
    if (drill.fault != Fault::flip || drill.step > step_) return false;
    if (!claim(drill)) return true;
    for (const Parameter& parameter : parameters_) {
      if (drill.tensor == parameter.placement().name) flip_one_bit(checked(parameter));
    }
    return true;
  });
}

}  // namespace braid
