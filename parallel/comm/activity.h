#pragma once

#include <algorithm>
#include <vector>

#include "parallel/comm/graph_segmenter.h"
#include "parallel/comm/topology.h"

// What a rank is doing, told as it happens to whoever times, traces or disturbs it.
namespace braid {

struct Activity {
  enum class Kind : uint8_t { load, forward, backward, wgrad, update, outer_sync, experts, wait };

  Kind kind = Kind::wait;
  int64_t micro_batch = 0;  // these two are of a pass through the model
  int chunk = 0;

  // Of the experts' part of a pass, if they are shared out: their tokens, over an even share.
  double expert_load = 0;

  // Of a wait. The last two say on which sides, round the group's ring, an exchange has peers.
  Axis axis = Axis::world;
  const char* operation = "";
  bool with_lower = false;
  bool with_higher = false;

  bool is_pass() const { return kind >= Kind::forward && kind <= Kind::wgrad; }
};

class Watcher;

// One rank's watchers, for that rank's thread alone.
class Watchers {
 public:
  explicit Watchers(GraphSegmenter& segmenter) : segmenter_(segmenter) {}

  // Calls may nest. If `work` throws, the activity is never left.
  template <class Work>
  void during(const Activity& activity, const Work& work) const;

 private:
  friend class Watcher;

  GraphSegmenter& segmenter_;
  std::vector<Watcher*> all_;
};

// Watches for as long as it lives. One made earlier enters earlier and leaves later. On a GPU it is
// told as the work is queued, and an Instant gives the time at which the work runs.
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
