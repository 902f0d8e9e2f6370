#pragma once

#include <algorithm>
#include <vector>

#include "parallel/comm/graph_segmenter.h"
#include "parallel/comm/topology.h"

// Hooks around a rank's passes and waits, for timing, tracing and fault injection.
namespace braid {

struct Activity {
  enum class Kind : uint8_t { load, forward, backward, wgrad, update, outer_sync, experts, wait };

  Kind kind = Kind::wait;
  int64_t micro_batch = 0;  // with `chunk`, only for passes
  int chunk = 0;

  // For Kind::experts: this rank's routed tokens, relative to an even load.
  double expert_load = 0;

  // For Kind::wait. The flags say on which sides of the group's ring an exchange has peers.
  Axis axis = Axis::world;
  const char* operation = "";
  bool with_lower = false;
  bool with_higher = false;
  int64_t messages = 0;      // an exchange's sends and receives
  int64_t operation_id = 0;  // pairs a wait with its Watcher::started()

  bool is_pass() const { return kind >= Kind::forward && kind <= Kind::wgrad; }
};

class Watcher;

// A rank's registered Watchers. Only for that rank's thread.
class Watchers {
 public:
  explicit Watchers(GraphSegmenter& segmenter) : segmenter_(segmenter) {}

  // Calls may nest. If `work` throws, leave() is not called.
  template <class Work>
  void during(const Activity& activity, const Work& work) const;

  // Tells of an operation's start. Returns its `wait`, with an operation_id.
  Activity start(Activity wait) const;

 private:
  friend class Watcher;

  GraphSegmenter& segmenter_;
  std::vector<Watcher*> all_;
  mutable int64_t operations_ = 0;
};

// An observer, registered for its lifetime. Older ones enter first and leave last. On a GPU it is
// called when the work is queued; a DeviceEvent gives the time at which the work runs.
class Watcher {
 public:
  explicit Watcher(Watchers& watchers) : watchers_(watchers) { watchers_.all_.push_back(this); }
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  virtual ~Watcher() { std::erase(watchers_.all_, this); }

  virtual void enter(const Activity& activity) = 0;
  virtual void leave(const Activity& activity) = 0;

  // A collective or an exchange has started, for which the rank will enter this wait.
  virtual void started(const Activity& /*wait*/) {}

 private:
  Watchers& watchers_;
};

inline Activity Watchers::start(Activity wait) const {
  wait.operation_id = ++operations_;
  for (Watcher* watcher : all_) watcher->started(wait);
  return wait;
}

template <class Work>
void Watchers::during(const Activity& activity, const Work& work) const {
  segmenter_.on_host([this, activity] {
    for (Watcher* watcher : all_) watcher->enter(activity);
  });
  work();
  segmenter_.on_host([this, activity] {
    std::for_each(all_.rbegin(), all_.rend(), [&](Watcher* watcher) { watcher->leave(activity); });
  });
}

}  // namespace braid
