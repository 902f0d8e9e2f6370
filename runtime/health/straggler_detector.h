#pragma once

#include <iostream>

#include "parallel/comm/gather.h"
#include "runtime/health/straggler_analyzer.h"
#include "runtime/health/straggler_board.h"
#include "runtime/health/work_timer.h"

namespace braid {

class HttpServer;

struct StragglerOptions {
  // Megatron's.
  int mmcnt = 1;   // how many of the lowest and highest throughputs to list
  double amp = 3;  // total_flops over the FLOPs of what is timed: 1 if backward is timed too
  std::optional<int> port = 65535;  // rank 0 listens there, on loopback; 0 or taken: a free one
  int prefill = 1024;               // CUDA events made in advance
  bool enabled = false;

  std::ostream* log = &std::cout;  // takes rank 0's report lines
  int local_rank = 0;
  bool ranks_share_devices = false;  // this machine has more ranks than GPUs or, without, cores

  bool names_stragglers = false;  // in the log too, after each report's line

  // Ranks with the same number are compared with each other. Absent: those of the same stage.
  std::optional<uint64_t> work;

  // For one who serves it elsewhere. Null: the detector makes its own.
  std::shared_ptr<StragglerBoard> board;
};

// Times this rank's work, and tells rank 0, who names the slow ranks. Each rank has one, which the
// mesh must outlive. While it is off, only report() does anything.
class StragglerDetector {
 public:
  // Stops the interval when it ends, also by an exception.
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

  // Intervals do not nest. Waits in the mesh's groups are taken out of them.
  Scope compute() { return {*this, false}; }
  Scope loading() { return {*this, true}; }
  void start(bool bdata = false);
  void stop();

  // Optional: with it each step is a sample for the verdict, and without it each report is.
  void end_step();

  // Call on all ranks after a meeting of the islands, which is in no interval.
  void add_outer_sync(OuterSyncTime time) { outer_sync_ = time; }

  // Since the last call or report. Waits for the device. Zeros, and no readings, while off.
  Elapsed elapsed();

  // All ranks must call. If it is on and both arguments are positive, rank 0 logs the line, judges
  // and returns true. In every case, all ranks then take the state that rank 0 was asked for.
  bool report(double total_flops = 0, int64_t log_interval = 0);

  // report() in two halves, so that no rank waits: do another step between them. Unless `drain`, it
  // covers only the steps that a GPU has finished. `step` is the number that the verdict gets.
  void post_report(double flops_per_step, int64_t step, bool drain);
  bool finish_report();

  // These are rank 0's.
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
  WorkTimer::Times take_times(bool drain, int64_t open_steps);
  HostAllGather gather(const WorkTimer::Times& times);
  void log_and_analyze(StragglerAnalyzer& analyzer, std::span<const Row> rows,
                       const Posted& posted);

  const Mesh* mesh_ = nullptr;
  StragglerOptions options_;
  std::optional<GpuSensors> sensors_;
  std::optional<WorkTimer> timer_;
  std::optional<StragglerAnalyzer> analyzer_;  // on rank 0
  std::optional<Posted> posted_;
  OuterSyncTime outer_sync_;
  int64_t steps_reported_ = 0;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace braid
