#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "utils/error.h"

namespace braid {

struct BatchLimits {
  using Clock = std::chrono::steady_clock;

  size_t batch_size = 32;
  Clock::duration max_wait = std::chrono::milliseconds(2);
  size_t queue_size = 1024;  // the requests that may wait behind a full batch
  std::function<Clock::time_point()> now = Clock::now;

  size_t capacity() const { return batch_size + queue_size; }
};

class QueueFull : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Callbacks for a caller that does not block on its futures.
struct Caller {
  std::stop_token cancelled;     // drops the caller's requests
  std::function<void()> notify;  // on the batcher's thread, as each of its futures becomes ready
};

// Dynamic and continuous batching: collects requests from any thread, oldest first, and runs them
// on its own thread. A batch runs when full, or after its oldest request has waited max_wait. The
// destructor waits for the running batch. A dropped request's future throws std::future_error.
template <class Request, class Result>
class Batcher {
 public:
  struct Call {
    Request request;
    std::optional<Result> result;
  };

  // Sets the calls' results. A call left without one stays in the next batch, which runs at once,
  // so a request may take many steps while others come and go. If it throws, each unfinished call
  // is retried alone, so that only those at fault get an error.
  using Run = std::function<void(const std::vector<Call*>& batch)>;

  Batcher(BatchLimits limits, Run run) : limits_(std::move(limits)), run_(std::move(run)) {
    require(limits_.batch_size > 0, "a batch needs room for a request");
    thread_ = std::jthread([this](const std::stop_token& stop) { serve(stop); });
  }

  // Enqueues all the requests, or throws QueueFull.
  std::vector<std::future<Result>> submit(std::vector<Request> requests,
                                          const Caller& caller = {}) {
    std::list<Entry> entries;
    std::vector<std::future<Result>> futures;
    futures.reserve(requests.size());
    for (Request& request : requests) {
      entries.emplace_back(Call{std::move(request)}, caller, limits_.now() + limits_.max_wait);
      futures.push_back(entries.back().promise.get_future());
    }
    const std::scoped_lock lock(mutex_);
    if (entries_.size() + entries.size() > limits_.capacity()) throw QueueFull("the queue is full");
    entries_.splice(entries_.end(), entries);
    arrived_.notify_one();
    return futures;
  }

  // The requests that wait or run.
  size_t size() const {
    const std::scoped_lock lock(mutex_);
    return entries_.size();
  }

 private:
  // Once it is in the list, only the batcher's thread touches it.
  struct Entry {
    Call call;
    Caller caller;
    BatchLimits::Clock::time_point due;
    std::promise<Result> promise;
    std::exception_ptr error;
  };

  void serve(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (const std::vector<Entry*> batch = next_batch(stop); !batch.empty()) run_batch(batch);
      for (Entry& entry : take_ended()) deliver(entry);
    }
  }

  // Returns an empty batch if it had to wait.
  std::vector<Entry*> next_batch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait(lock, stop, [&] { return !entries_.empty(); })) return {};
    const auto is_full = [&] { return entries_.size() >= limits_.batch_size; };
    const auto now = limits_.now();
    if (now < entries_.front().due && !is_full()) {
      arrived_.wait_for(lock, stop, entries_.front().due - now, is_full);
      return {};
    }
    std::vector<Entry*> batch;
    for (auto it = entries_.begin(); it != entries_.end() && batch.size() < limits_.batch_size;
         ++it) {
      it->due = now;
      batch.push_back(&*it);
    }
    return batch;
  }

  void run_batch(const std::vector<Entry*>& batch) const {
    const std::exception_ptr error = attempt(batch);
    if (!error) return;
    // Newest first, so that if memory is short they are the ones to free theirs.
    for (auto newest = batch.rbegin(); newest != batch.rend(); ++newest) {
      Entry& entry = **newest;
      if (!entry.call.result) entry.error = batch.size() == 1 ? error : attempt({&entry});
      if (entry.error) release(std::move(entry.call.request));
    }
  }

  static void release(Request&& request) {
    [[maybe_unused]] const Request gone(std::move(request));
  }

  std::exception_ptr attempt(const std::vector<Entry*>& batch) const {
    std::vector<Call*> calls(batch.size());
    std::ranges::transform(batch, calls.begin(), [](Entry* entry) { return &entry->call; });
    try {
      run_(calls);
      return nullptr;
    } catch (...) {
      return std::current_exception();
    }
  }

  // Entries leave the queue before their callers are told, who may then count on the room.
  std::list<Entry> take_ended() {
    std::list<Entry> ended;
    const std::scoped_lock lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (entry->call.result || entry->error || entry->caller.cancelled.stop_requested())
        ended.splice(ended.end(), entries_, entry);
    }
    return ended;
  }

  static void deliver(Entry& entry) {
    if (entry.error) {
      entry.promise.set_exception(std::move(entry.error));
    } else if (entry.call.result) {
      entry.promise.set_value(std::move(*entry.call.result));
    } else {
      return;
    }
    if (entry.caller.notify) entry.caller.notify();
  }

  BatchLimits limits_;
  Run run_;
  mutable std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::list<Entry> entries_;  // the first ones are the batch
  std::jthread thread_;       // last, so that it ends before what it uses
};

}  // namespace braid
