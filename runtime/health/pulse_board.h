#pragma once

#include "runtime/health/diagnosis.h"

namespace braid {

// Where the ranks' watchdogs meet in the store. While all is well, a rank makes one small request
// to a beat, whatever the size of the job.
class PulseBoard {
 public:
  struct Pulse {
    int64_t moves;  // changes whenever any rank has moved
    bool alarm;
  };

  PulseBoard(Store store, int rank, int world)
      : store_(std::move(store)), rank_(rank), world_(world) {}

  Pulse beat(bool has_moved) const;

  // Raises the alarm too, on which all ranks answer.
  void answer(const RollAnswer& answer) const;
  bool have_all_answered() const;
  RollAnswers answers() const;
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
