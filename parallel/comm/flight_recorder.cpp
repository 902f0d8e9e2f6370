#include "parallel/comm/flight_recorder.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace braid {
namespace {

clockid_t this_threads_clock() {
  clockid_t clock{};
  pthread_getcpuclockid(pthread_self(), &clock);
  return clock;
}

int64_t nanoseconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

FlightRecorder::Task::Task(FlightRecorder& recorder, std::string doing, Kind kind)
    : recorder_(recorder), doing_(std::move(doing)), kind_(kind), thread_(this_threads_clock()) {
  if (thread_ == recorder_.own_thread_) recorder_.mark();  // which ends a GPU's last wait
  const std::scoped_lock lock(recorder_.mutex_);
  recorder_.tasks_.push_front(this);
  recorder_.moved_ = true;
}

FlightRecorder::Task::~Task() {
  const std::scoped_lock lock(recorder_.mutex_);
  recorder_.tasks_.remove(this);
  recorder_.moved_ = true;
}

FlightRecorder::FlightRecorder() : own_thread_(this_threads_clock()) {}

void FlightRecorder::follow(std::unique_ptr<StreamCounter> device) {
  const std::scoped_lock lock(mutex_);
  device_ = std::move(device);
  marks_passed_ = 0;
}

void FlightRecorder::begin_step(int64_t step) {
  step_ = step;
  begin("beginning the step");
}

void FlightRecorder::begin(const char* doing) {
  doing_ = doing;
  mark();
}

RecordedOp FlightRecorder::enter(const char* operation, std::span<const OpSequence> sequences) {
  RecordedOp call{operation};
  call.numbers.reserve(sequences.size());
  for (const OpSequence& sequence : sequences)
    call.numbers.emplace_back(sequence, ++numbered_[sequence]);
  mark(call);
  return call;
}

void FlightRecorder::begin_wait(const RecordedOp& call) {
  const std::scoped_lock lock(mutex_);
  ahead_.push_back({Entry::Kind::wait, call});
  catch_up();
}

// In a GPU step the next mark ends the wait, which halves the number of marks.
void FlightRecorder::end_wait() {
  std::unique_lock lock(mutex_);
  if (device_ && own_task() == nullptr) return;
  lock.unlock();
  mark();
}

void FlightRecorder::mark(RecordedOp call) {
  if (device_) device_->advance();  // not under the lock, since a full queue makes it wait
  const std::scoped_lock lock(mutex_);
  ahead_.push_back({Entry::Kind::mark, std::move(call), step_, doing_});
  catch_up();
}

void FlightRecorder::catch_up() {
  const int64_t reached = device_ ? device_->reached() : INT64_MAX;
  for (; !ahead_.empty(); ahead_.pop_front()) {
    Entry& entry = ahead_.front();
    if (entry.kind == Entry::Kind::wait) {
      reached_.waits.push_back(std::move(entry.call));
      continue;
    }
    if (marks_passed_ >= reached) return;
    ++marks_passed_;
    moved_ = true;
    reached_.waits.clear();
    reached_.step = entry.step;
    if (!first_step_ && entry.step > 0) first_step_ = entry.step;
    reached_.doing = entry.doing;
    for (const auto& [sequence, number] : entry.call.numbers) reached_.entered[sequence] = number;
  }
}

const FlightRecorder::Task* FlightRecorder::own_task() const {
  const auto newest = std::ranges::find(tasks_, own_thread_, &Task::thread_);
  return newest != tasks_.end() ? *newest : nullptr;
}

bool FlightRecorder::has_moved(double seconds) {
  const std::scoped_lock lock(mutex_);
  catch_up();
  // A thread that waits for peers, or for a GPU, may spin.
  const Task* const own = ahead_.empty() && reached_.waits.empty() ? own_task() : nullptr;
  for (Task* task : tasks_) {
    if (task->kind_ != Task::Kind::background || (task->thread_ == own_thread_ && task != own))
      continue;
    const int64_t now = nanoseconds_on(task->thread_);
    const bool has_run = std::exchange(task->run_nanoseconds_, now) != now;
    task->stall_seconds_ = has_run ? 0 : task->stall_seconds_ + seconds;
    moved_ |= has_run;
  }
  return std::exchange(moved_, false);
}

FlightSnapshot FlightRecorder::snapshot() {
  const std::scoped_lock lock(mutex_);
  catch_up();
  FlightSnapshot here = reached_;
  if (const Task* own = own_task(); own != nullptr && ahead_.empty()) {
    here.doing = own->doing_;
    here.awaits_others = own->kind_ == Task::Kind::waiting;
  }
  for (const Task* task : tasks_) {
    if (task->thread_ == own_thread_ || task->stall_seconds_ <= here.task_stall_seconds) continue;
    here.stalled_task = task->doing_;
    here.task_stall_seconds = task->stall_seconds_;
  }
  return here;
}

bool FlightRecorder::is_warming_up() {
  const std::scoped_lock lock(mutex_);
  return device_ && first_step_ && reached_.step <= *first_step_ + 1;
}

void FlightRecorder::watch_links(std::string group, std::function<bool()> has_failed) {
  const std::scoped_lock lock(mutex_);
  links_.emplace_back(std::move(group), std::move(has_failed));
}

std::optional<std::string> FlightRecorder::failed_group() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [group, has_failed] : links_) {
    if (has_failed()) return group;
  }
  return {};
}

}  // namespace braid
