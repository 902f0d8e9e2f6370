#pragma once

#include <atomic>
#include <future>
#include <mutex>
#include <thread>

#include "runtime/checkpoint/pruner.h"
#include "runtime/checkpoint/run_handle.h"
#include "runtime/checkpoint/save_coordinator.h"
#include "runtime/checkpoint/save_outcome.h"
#include "runtime/checkpoint/shard.h"
#include "utils/device_event.h"
#include "utils/host.h"

namespace braid {

// Make it when training stops for the save, since it takes the time.
struct SaveRequest {
  Manifest manifest;  // without its index
  bool prunes = true;
  DeviceEvent since;
  double start_time = unix_time();
};

// Saves a rank's state. Each rank writes and syncs its own shard; rank 0 then adds the manifest,
// names the folder and prunes. All ranks must construct it, and call the two saves, together.
class Saver {
 public:
  // `mesh` and `store` must outlive it.
  Saver(const Mesh& mesh, c10d::Store& store, const ShardedTensors& state, RunHandle run,
        CheckpointConfig config);

  // This rank's.
  int64_t bytes() const { return live_.bytes(); }

  // For the saves from now on. Waits for one that is under way.
  void replace_state(const ShardedTensors& state);

  // Likewise.
  void move_to(RunHandle run);

  // Starts to get the host memory that a save in the background needs, if that is not done.
  void reserve();

  // Waits for the save before, copies the state to the host, and leaves the rest to threads. A rank
  // that cannot get the memory writes before it returns.
  void save_async(SaveRequest request);

  // Needs no copy. All ranks learn whether it was saved.
  bool save_now(const SaveRequest& request);

  // Rank 0 gets one for each save, as soon as it has succeeded or failed. It does not wait.
  std::vector<SaveOutcome> take_outcomes();

  // Waits for the save that is under way, if there is one. Returns whether the last one was saved.
  bool finish();

  // On rank 0: whether no save is being written or is pruning. It does not wait.
  bool is_idle() const { return !is_completing_; }

 private:
  SaveCoordinator next_coordinator();
  FlightRecorder::Task waiting_for_save() const;
  Catalog catalog() const { return Catalog(run_.path()); }
  std::filesystem::path partial_folder(int64_t step) const;
  std::optional<std::string> copy_to_host();
  void write(const Shard& shard, const SaveCoordinator& coordinator, int64_t step,
             const std::function<Json()>& stats) const;
  bool complete(const SaveCoordinator& coordinator, const Manifest& manifest, bool prunes,
                double start_time);
  SaveOutcome publish(const std::vector<Json>& reports, Manifest manifest) const;
  void post(SaveOutcome outcome);

  const Mesh& mesh_;
  c10d::Store& store_;
  Shard live_;
  RunHandle run_;
  CheckpointConfig config_;
  Pruner pruner_;
  std::string job_;
  int64_t saves_ = 0;
  std::optional<SaveCoordinator> under_way_;
  bool last_was_saved_ = false;
  std::atomic<bool> is_completing_ = false;
  std::shared_future<Shard> copy_;
  std::mutex mutex_;
  std::vector<SaveOutcome> outcomes_;
  std::jthread writer_;
  std::jthread completer_;  // on rank 0
};

}  // namespace braid
