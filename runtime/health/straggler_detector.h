#pragma once

#include <future>
#include <iostream>

#include "parallel/comm/gather.h"
#include "runtime/health/straggler_board.h"
#include "runtime/health/work_timer.h"

namespace braid {

class HttpServer;
class StragglerAnalyzer;

struct StragglerOptions {
  // As in Megatron-LM.
  int mmcnt = 1;   // how many of the lowest and highest throughputs to list
  double amp = 3;  // total_flops over the FLOPs of what is timed: 1 if backward is timed too
  std::optional<int> port = 65535;  // rank 0's, on loopback; if 0 or taken, a free one
  int prefill = 1024;               // CUDA events to preallocate
  bool enabled = false;

  std::ostream* log = &std::cout;  // takes rank 0's report lines
  int local_rank = 0;
  bool ranks_share_devices = false;  // more ranks than GPUs (or, on CPU, cores) on this host

  bool names_stragglers = false;  // also log each straggler after the report line

  // Peer group id: ranks with the same id are compared. Defaults to the pipeline stage.
  std::optional<uint64_t> work;

  // To serve the state from another server. If null, the detector makes its own.
  std::shared_ptr<StragglerBoard> board;
};

// Megatron-LM's StragglerDetector: times this rank's work, and rank 0 names the slow ranks. One per
// rank; the mesh must outlive it. While disabled, only report() does anything.
class StragglerDetector {
 public:
  // RAII guard for a timed interval.
  class [[nodiscard]] Scope {
   public:
    Scope(StragglerDetector& detector, bool bdata) : detector_(detector) { detector.start(bdata); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { detector_.stop(); }

   private:
    StragglerDetector& detector_;
  };

  StragglerDetector();
  ~StragglerDetector();

  // All ranks must call. Only the first call does anything.
  void configure(const Mesh& mesh, StragglerOptions options = {});

  bool configured() const { return mesh_ != nullptr; }
  bool enabled() const { return timer_.has_value(); }

  // Intervals do not nest. Waits in the mesh's groups are subtracted.
  Scope compute() { return {*this, false}; }
  Scope loading() { return {*this, true}; }
  void start(bool bdata = false);  // Megatron's name: true times data loading
  void stop();

  // Optional. Makes each step a sample; otherwise each report is one. If replicas get unequal work,
  // `load` is this one's over an even share, and its compute is compared as if that were 1.
  void end_step(double load = 1);

  // Call on all ranks after an outer sync, which is in no interval.
  void add_outer_sync(OuterSyncTime time) { outer_sync_ = time; }

  // Since the last call or report. Waits for the device. Zeros and no readings while disabled.
  Elapsed elapsed();

  // All ranks must call. If enabled and both arguments are positive, rank 0 logs, analyzes and
  // returns true. Either way, all ranks then apply rank 0's requested on/off state.
  bool report(double total_flops = 0, int64_t log_interval = 0);

  // Asynchronous report(): run another step between the two calls, and no rank waits. Unless
  // `drain`, it covers only steps that the GPU has finished. `step` labels the verdict.
  void post_report(double flops_per_step, int64_t step, bool drain);
  bool finish_report();

  // Rank 0 only.
  StragglerBoard& board() const { return *options_.board; }
  std::optional<int> port() const;

 private:
  struct Row {
    RankReport report;
    bool wanted;  // read from rank 0's row
  };
  struct Posted {
    HostAllGather rows;
    double total_flops;
    int64_t steps;
    int64_t last_step;
  };

  void gather_roster();
  void set_enabled(bool enabled);
  void finish_analysis();
  WorkTimer::Times take_times(bool drain, int64_t open_steps);
  HostAllGather gather(const WorkTimer::Times& times);
  void log_and_analyze(std::span<const Row> rows, const Posted& posted);
  void analyze(std::span<const RankReport> reports, int64_t step);

  const Mesh* mesh_ = nullptr;
  StragglerOptions options_;
  std::optional<GpuSensors> sensors_;
  std::optional<WorkTimer> timer_;
  std::unique_ptr<StragglerAnalyzer> analyzer_;  // on rank 0
  std::future<void> analysis_;                   // under way; it uses the analyzer
  std::optional<Posted> posted_;
  OuterSyncTime outer_sync_;
  int64_t steps_reported_ = 0;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace braid
