#include "tests/simulated_gpu/device/executor.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "tests/simulated_gpu/device/report.h"
#include "tests/simulated_gpu/device/settings.h"

namespace simulated_gpu {
namespace {

constexpr std::chrono::milliseconds kLag{20};

// A card's queue holds about 1,000 launches, and each brings the allocator's notes here.
constexpr size_t kQueueLength = 3000;

// Work that is too large leaves zeros in its small results, so that the host finds nothing amiss.
Accesses compute(const Task& task) {
  Accesses all = task.accesses;
  if (!task.run) return all;
  const size_t limit = settings().value_bytes;
  const bool reads_made_up =
      std::ranges::any_of(all, [](const Access& one) { return one.allocation->is_made_up; });
  const bool is_skipped = task.largest_operand > limit || (task.is_norm && reads_made_up);
  try {
    if (!is_skipped) task.run(all);
  } catch (const std::exception& error) {
    fail(task.name, " fails on the device: ", error.what());
  }
  for (const auto& [allocation, begin, end, writes] : all) {
    if (!writes) continue;
    allocation->is_made_up = is_skipped || reads_made_up;
    if (is_skipped && end - begin <= limit)
      std::memset(pointer_to(begin + allocation->to_backing), 0, end - begin);
  }
  return all;
}

}  // namespace

void Clock::merge(const Clock& other) {
  if (counts.size() < other.counts.size()) counts.resize(other.counts.size());
  for (size_t i = 0; i < other.counts.size(); ++i) counts[i] = std::max(counts[i], other[i]);
  milliseconds = std::max(milliseconds, other.milliseconds);
}

size_t Executor::add_queue() {
  const Lock lock(mutex_);
  if (queues_.empty()) std::thread([this] { work(); }).detach();
  queues_.emplace_back();
  return queues_.size() - 1;
}

void Executor::submit(size_t queue, Clock& clock, Tasks tasks, bool is_replay) {
  const Lock lock(mutex_);
  clock.merge(host_);
  clock.counts.resize(queues_.size());
  ++clock.counts[queue];
  for (const Task& task : *tasks) {
    if (!task.violation.empty()) fail(task.violation);
    if (task.on_host_sync)
      queues_[queue].on_host_sync.emplace_back(clock[queue], task.on_host_sync);
    clock.milliseconds += task.is_bookkeeping ? 0 : task.milliseconds;
  }
  queues_[queue].waiting.push_back({std::move(tasks), clock, is_replay ? memory().now() + 1 : 0});
  if (++waiting_ == 1 || is_due_) has_work_.notify_one();
}

void Executor::wait_for(const Clock& clock) {
  Lock lock(mutex_);
  if (!is_done(clock)) hurry();
  has_progressed_.wait(lock, [&] { return is_done(clock); });
  tell_host(clock);
}

bool Executor::has_reached(const Clock& clock) {
  const Lock lock(mutex_);
  if (!is_done(clock)) return false;
  tell_host(clock);
  return true;
}

void Executor::wait_for_room(size_t queue) {
  Lock lock(mutex_);
  if (queues_[queue].waiting.size() < kQueueLength) return;
  hurry();
  has_progressed_.wait(lock, [&] { return queues_[queue].waiting.size() < kQueueLength / 2; });
}

void Executor::wake() {
  const Lock lock(mutex_);
  ++wakes_;
  has_work_.notify_one();
}

void Executor::hurry() {
  is_due_ = true;
  has_work_.notify_one();
}

bool Executor::is_done(const Clock& clock, size_t except) const {
  for (size_t i = 0; i < queues_.size(); ++i) {
    if (i != except && queues_[i].done < clock[i]) return false;
  }
  return true;
}

void Executor::tell_host(const Clock& clock) {
  host_.merge(clock);
  for (size_t i = 0; i < queues_.size(); ++i) {
    auto& calls = queues_[i].on_host_sync;
    for (; !calls.empty() && calls.front().first <= host_[i]; calls.pop_front())
      calls.front().second();
  }
}

void Executor::work() {
  Lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return waiting_ > 0; });
    has_work_.wait_for(lock, kLag, [&] { return is_due_; });
    for (is_due_ = true; waiting_ > 0;) {
      const auto state = [&] { return std::pair(wakes_, waiting_); };
      const auto before = state();
      bool has_run = false;
      for (size_t i = 0; i < queues_.size(); ++i) {
        while (run_front(lock, i)) has_run = true;
      }
      has_progressed_.notify_all();
      if (!has_run) has_work_.wait(lock, [&] { return state() != before; });
    }
    is_due_ = false;
  }
}

bool Executor::run_front(Lock& lock, size_t queue) {
  Queue& own = queues_[queue];
  if (own.waiting.empty() || own.polled_at == wakes_) return false;
  const Entry& entry = own.waiting.front();
  if (!is_done(entry.clock, queue)) return false;
  for (const Task& task : *entry.tasks) {
    const uint64_t wakes = wakes_;
    lock.unlock();
    const bool has_finished = !task.poll || task.poll();
    const Accesses all = has_finished ? compute(task) : Accesses();
    lock.lock();
    if (!has_finished) {
      own.polled_at = wakes;
      return false;
    }
    check_and_record(queue, entry, task, all);
  }
  own.waiting.pop_front();
  ++own.done;
  --waiting_;
  drop_old_records(queue);
  return true;
}

// The CUDA Programming Guide, "Streams": only events and the host's waits order two streams. And
// PyTorch's "CUDA semantics": a block is reused on its own stream as soon as it is freed, and a
// graph keeps the addresses that it captured.
void Executor::check_and_record(size_t queue, const Entry& entry, const Task& task,
                                const Accesses& all) {
  const std::shared_ptr<const std::string> name(entry.tasks, &task.name);
  for (const Access& access : all) {
    if (!access.allocation->is_in_graph_pool && access.allocation->freed_at < entry.replayed_at)
      fail("a replay of ", task.name, " uses a stale address, which was freed after the capture");
    for (size_t other = 0; other < queues_.size(); ++other) {
      const std::deque<Record>& records = queues_[other].records;
      for (auto old = records.rbegin(); old != records.rend() && old->count > entry.clock[other];
           ++old) {
        if (old->access.end <= access.begin || access.end <= old->access.begin) continue;
        if (!access.writes && !old->access.writes) continue;
        fail("a race between two streams, with no event between them: ", task.name,
             access.writes ? " writes what " : " reads what ", *old->task,
             old->access.writes ? " writes" : " reads");
      }
    }
    queues_[queue].records.push_back({access, entry.clock[queue], name});
  }
}

void Executor::drop_old_records(size_t queue) {
  uint64_t seen_by_all = host_[queue];
  for (const Queue& other : queues_) {
    if (!other.waiting.empty())
      seen_by_all = std::min(seen_by_all, other.waiting.front().clock[queue]);
  }
  std::deque<Record>& records = queues_[queue].records;
  while (!records.empty() && records.front().count <= seen_by_all) records.pop_front();
}

Executor& executor() {
  static Executor& one = *new Executor;
  return one;
}

}  // namespace simulated_gpu
