#pragma once

#include "parallel/mesh.h"
#include "runtime/bootstrap/attempt.h"
#include "runtime/checkpoint/run_handle.h"
#include "runtime/config/config.h"
#include "runtime/health/watchdog.h"

namespace braid {

// What a rank has to work with before it is connected.
struct StartingRank {
  int number;
  const Store& store;
  FlightRecorder& recorder;
};

// This process's membership of a job: over NCCL on a GPU, and over Gloo on a CPU. From its
// construction to finish(), a watchdog ends the process if the job hangs or fails anywhere.
class Job {
 public:
  // Returns when all ranks have started. `config` must outlive it.
  Job(const RankEnvironment& environment, Topology topology, const Config& config);

  // In the config's own layout. If that is "auto", the config has a layout afterwards.
  Job(const RankEnvironment& environment, Config& config);

  Topology topology() const { return topology_; }
  StartingRank starting_rank() const { return {environment_.rank, store(), *recorder_}; }

  // Unique to this start of the ranks.
  const std::string& attempt() const { return attempt_.name; }

  // Shared by the ranks. Any thread may use it.
  const Store& store() const { return attempt_.store; }

  // Returns when this rank's groups are connected. It makes mesh() and ranks_on_gpu() valid.
  void connect(at::Device device);
  const Mesh& mesh() const { return *mesh_; }
  int ranks_on_gpu() const { return ranks_on_gpu_; }

  // Whether this rank's GPU has others too or, on a CPU, its machine has more ranks than cores.
  bool ranks_share_devices() const;

  // Call once the job holds that run folder's lock.
  void record_failures_in(const RunHandle& run);

  // Until here any work counts as progress, and from here only activities, operations and tasks.
  void end_start_up() { start_up_.reset(); }

  // If `work` throws, the job ends with one message. Nothing outside `work` is destroyed, so
  // whatever waits for peers in its destructor belongs outside.
  template <class Work>
  auto guard(const Work& work) {
    try {
      return work();
    } catch (const std::exception&) {
      fail();
    }
  }

  // Waits until every rank has finished, so that none closes a connection that another still reads.
  // If the process is still there a minute later, it ends with `status`: NCCL's shutdown waits for
  // peers, and nothing watches that.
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
