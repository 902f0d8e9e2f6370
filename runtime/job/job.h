#pragma once

#include "parallel/mesh.h"
#include "runtime/bootstrap/attempt.h"
#include "runtime/checkpoint/run_handle.h"
#include "runtime/config/config.h"
#include "runtime/health/watchdog.h"

namespace braid {

// What a rank can use before its process groups exist.
struct StartingRank {
  int number;
  const Store& store;
  FlightRecorder& recorder;
};

// This process's part in a job, like init_process_group: rendezvous, then NCCL or Gloo groups. From
// construction to finish(), a watchdog ends the process if the job hangs or fails anywhere.
class Job {
 public:
  // Returns when all ranks have started. `config` must outlive it.
  Job(const RankEnvironment& environment, Topology topology, const Config& config);

  // Uses the config's layout. If that is "auto", writes the chosen one into `config`.
  Job(const RankEnvironment& environment, Config& config);

  Topology topology() const { return topology_; }
  StartingRank starting_rank() const { return {environment_.rank, store(), *recorder_}; }

  // Unique to this launch or restart.
  const std::string& attempt() const { return attempt_.name; }

  // Shared by the ranks. Any thread may use it.
  const Store& store() const { return attempt_.store; }

  // Creates this rank's process groups. mesh() and ranks_on_gpu() are valid afterwards.
  void connect(at::Device device);
  const Mesh& mesh() const { return *mesh_; }
  int ranks_on_gpu() const { return ranks_on_gpu_; }

  // Whether this rank shares its GPU or, on a CPU, its node has more ranks than cores.
  bool ranks_share_devices() const;

  // Call once the job holds that run folder's lock.
  void record_failures_in(const RunHandle& run);

  // Before this, any work counts as progress; after it, only what the flight recorder sees.
  void end_start_up() { start_up_.reset(); }

  // If `work` throws, the job ends with one message. Nothing outside `work` is destroyed, so keep
  // objects whose destructors wait for peers outside it.
  template <class Work>
  auto guard(const Work& work) {
    try {
      return work();
    } catch (const std::exception&) {
      fail();
    }
  }

  // A final barrier, so that no rank closes a connection that another still reads. A minute later
  // the process exits with `status` regardless: NCCL's shutdown waits for peers, unwatched.
  void finish(int status);

 private:
  Job(const RankEnvironment& environment, const Config& config,
      const std::function<Topology(const Store&)>& agree_on_topology);

  void check_config() const;
  void print_once_in_job(const std::string& notice) const;
  Connect connector(at::Device device);
  std::string own_address() const;
  void count_ranks_on_gpu(int index);
  [[noreturn]] void fail();
  void report_failure(const Failure& failure);

  const Config& config_;
  RankEnvironment environment_;
  Attempt attempt_;
  Topology topology_;
  std::shared_ptr<FlightRecorder> recorder_ = std::make_shared<FlightRecorder>();
  std::optional<FlightRecorder::Task> start_up_;
  std::unique_ptr<Mesh> mesh_;
  std::unique_ptr<Watcher> activity_logger_;
  int ranks_on_gpu_ = 1;
  std::mutex mutex_;
  std::optional<RunHandle> run_;
  std::unique_ptr<Watchdog> watchdog_;
};

}  // namespace braid
