#pragma once

#include "runtime/health/hang_diagnosis.h"

namespace braid {

// Where the ranks' watchdogs meet in the store. While all is well, a rank makes one small request
// to a beat, whatever the size of the job.
class HeartbeatStore {
 public:
  struct Heartbeat {
    int64_t progress;  // changes whenever any rank has moved
    bool alarm;
  };

  HeartbeatStore(Store store, int rank, int world)
      : store_(std::move(store)), rank_(rank), world_(world) {}

  Heartbeat beat(bool has_moved) const;

  // Raises the alarm too, on which all ranks answer.
  void post_dump(const RankDump& dump) const;
  bool have_all_dumps() const;
  RankDumps dumps() const;
  std::vector<RankProcess> processes(const std::vector<int>& ranks) const;

  // True for one caller in the job, who must then publish.
  bool claim_verdict() const;
  void publish(const Failure& verdict) const;
  std::optional<Failure> verdict() const;

 private:
  Store store_;
  int rank_;
  int world_;
};

}  // namespace braid
