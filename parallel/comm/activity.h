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

 private:
  friend class Watcher;

  GraphSegmenter& segmenter_;
  std::vector<Watcher*> all_;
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

 private:
  Watchers& watchers_;
};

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
