#include "runtime/health/work_timer.h"

#include "utils/error.h"

namespace braid {
namespace {

// Most pipeline waits are bubbles. The step's last, for the last gradient, is not, since its sender
// waits for nothing else, so it stands for all the transfers.
struct NeighbourWaits {
  double last = 0;
  double count = 0;

  void add(double seconds) {
    last = seconds;
    ++count;
  }
};

bool is_timed_apart(const Activity& activity) {
  return activity.kind == Activity::Kind::wait || activity.kind == Activity::Kind::experts;
}

}  // namespace

WorkTimer::WorkTimer(const Mesh& mesh, int prefill, bool share_devices)
    : Watcher(mesh.watchers()), device_(mesh.device()), share_devices_(share_devices) {
  if (device_.is_cpu()) queued_.emplace();
  for (int i = 0; i < prefill && device_.is_cuda(); ++i) event_pool_.emplace_back(device_);
}

void WorkTimer::start(bool loading) {
  require(interval_ == State::outside, "the StragglerDetector's intervals do not nest");
  if (marks_.empty()) paused_at_start_ = paused_.seconds();
  interval_ = loading ? State::loading : State::computing;
  mark(interval_);
}

void WorkTimer::stop() {
  if (interval_ == State::outside) return;
  interval_ = State::outside;
  mark(interval_);
}

void WorkTimer::enter(const Activity& activity) {
  if (!is_timed_apart(activity) || interval_ == State::outside) return;
  const bool waits = activity.kind == Activity::Kind::wait;
  mark(waits ? State::waiting : State::at_experts, activity);
}

void WorkTimer::leave(const Activity& activity) {
  if (is_timed_apart(activity) && interval_ != State::outside) mark(interval_);
}

void WorkTimer::mark(State state, const Activity& activity) {
  if (event_pool_.empty()) {
    event_pool_.emplace_back(device_);
  } else {
    event_pool_.back().record();
  }
  marks_.push_back(
      {state, activity, std::move(event_pool_.back()), queued_ ? queued_->seconds() : 0});
  event_pool_.pop_back();
}

void WorkTimer::end_step(double load) {
  close_step(1, load);
  while (unread_.size() > (device_.is_cuda() ? 1 : 0)) read_oldest_step();
}

WorkTimer::Times WorkTimer::take(bool drain, int64_t open_steps) {
  if (drain) close_step(open_steps);
  while (drain && !unread_.empty()) read_oldest_step();
  spread_threads_queued();
  return std::exchange(times_, {});
}

// Run-queue delay is read once for all the steps, and split by their wall time.
void WorkTimer::spread_threads_queued() {
  double wall = 0;
  for (const Timing& step : times_.steps) wall += step.wall;
  if (wall <= 0) return;
  const double share = (threads_queued_.take_seconds() + paused_.take_stolen_seconds()) / wall;
  for (Timing& step : times_.steps) step.threads_queued = share * step.wall;
}

void WorkTimer::close_step(int64_t count, double load) {
  require(interval_ == State::outside, "one of the StragglerDetector's intervals is open");
  if (marks_.empty()) return;
  // A GPU's host spends most of its time between steps, waiting, and may be paused there.
  const double before = paused_at_start_ - std::exchange(paused_at_last_end_, paused_.seconds());
  const bool starved = is_starved();
  unread_.push_back({std::exchange(marks_, {}), before, paused_at_last_end_ - paused_at_start_,
                     count, starved, load});
}

// Host-bound: the GPU has already reached the last of several compute intervals. A GPU that is the
// bottleneck is still far behind when the host ends a step.
bool WorkTimer::is_starved() const {
  std::vector<const Mark*> starts;
  for (size_t i = 0; i < marks_.size(); ++i) {
    const bool opens = i == 0 || marks_[i - 1].state == State::outside;
    if (opens && marks_[i].state == State::computing) starts.push_back(&marks_[i]);
  }
  return device_.is_cuda() && starts.size() > 1 && starts.back()->instant.is_reached();
}

void WorkTimer::read_oldest_step() {
  Step& step = unread_.front();
  times_.steps.push_back(timing_of(step));
  add_intervals(step.marks);
  for (Mark& used : step.marks) event_pool_.push_back(std::move(used.instant));
  unread_.pop_front();
}

Timing WorkTimer::timing_of(const Step& step) const {
  const std::vector<Mark>& marks = step.marks;
  Timing timing{
      .steps = static_cast<double>(step.count),
      .wall = marks.back().instant.seconds_since(marks.front().instant) + step.paused_before,
      .paused = step.paused_before + step.paused_within,
      .starved_steps = step.starved ? static_cast<double>(step.count) : 0};
  NeighbourWaits previous;
  NeighbourWaits next;
  for (size_t i = 0; i + 1 < marks.size(); ++i) {
    const Mark& from = marks[i];
    const double seconds = marks[i + 1].instant.seconds_since(from.instant);
    const double running =
        std::max(seconds - (marks[i + 1].queued_seconds - from.queued_seconds), 0.0);
    if (from.state == State::computing) {
      timing.compute += running;
      timing.host += marks[i + 1].instant.host_seconds_since(from.instant);
    }
    if (from.state == State::computing || from.state == State::at_experts)
      timing.compute_queued += seconds - running;
    const Activity& activity = from.activity;
    if (from.state == State::at_experts) timing.add_expert_run(running, activity.expert_load);
    if (from.state == State::loading) timing.loading += running;
    if (from.state != State::waiting || share_devices_) continue;
    if (double Timing::* const waits = waits_along(unfactored(activity.axis)))
      timing.*waits += seconds;
    if (activity.axis == Axis::pipeline && activity.with_lower) previous.add(seconds);
    if (activity.axis == Axis::pipeline && activity.with_higher) next.add(seconds);
  }
  for (double* const seconds : {&timing.compute, &timing.host, &timing.experts})
    *seconds /= step.load;
  timing.previous_stage = previous.last * previous.count;
  timing.next_stage = next.last * next.count;
  return timing;
}

// As in Megatron-LM, an interval is the longer of its device time and its host time.
void WorkTimer::add_intervals(std::span<const Mark> marks) {
  const Mark* first = marks.data();
  double waited = 0;
  for (const Mark& here : marks.subspan(1)) {
    const Mark& before = *(&here - 1);
    if (before.state == State::waiting) waited += here.instant.seconds_since(before.instant);
    if (here.state != State::outside) continue;
    const double on_device = here.instant.seconds_since(first->instant);
    const double on_host = here.instant.host_seconds_since(first->instant);
    const double ms = 1000 * (std::max(on_device, on_host) - waited);
    Elapsed& elapsed = times_.elapsed;
    if (first->state == State::computing) elapsed.compute_ms += ms;
    if (first->state == State::loading)
      elapsed.longest_loading_ms = std::max(elapsed.longest_loading_ms, ms);
    first = &here + 1;
    waited = 0;
  }
}

}  // namespace braid
