#pragma once

#include "runtime/checkpoint/save_clock.h"
#include "runtime/checkpoint/saver.h"
#include "runtime/monitor/reporter.h"
#include "runtime/origin.h"

namespace braid {

// The trainer's side of checkpoints: when to save, what goes in, and telling how it went. All
// ranks must construct it, and call the two saves, together.
class Saving {
 public:
  // `reporter` is null on all ranks but one.
  Saving(const Setup& setup, const Mesh& mesh, c10d::Store& store, Engine& engine,
         const Tokenizer& tokenizer, Reporter* reporter);

  // This rank's wishes. Call once in each step; it also reports the saves that have ended.
  Wishes wishes();

  // Call when training stops for a save. Unless the last step was `sound`, nothing is pruned.
  SaveOrder order(const Position& position, bool sound) const;

  void save_in_background(SaveOrder order);

  // All ranks learn whether it was saved.
  bool save_now(const SaveOrder& order);

  // Waits for a save in the background, and reports it.
  void finish();

  // On the reporter's rank: why the last save to fail did.
  const std::string& last_failure() const { return last_failure_; }

 private:
  void report_outcomes();

  const Config& config_;
  at::Device device_;
  Reporter* reporter_;
  Json config_json_;
  Saver saver_;
  SaveClock clock_;
  std::string last_failure_;
};

}  // namespace braid
