#pragma once

#include "kernels/gemm/gemm_autotuner.h"
#include "runtime/bench/roofline.h"
#include "runtime/job/job.h"
#include "utils/report_writer.h"

namespace braid {

// A rank's mesh, kernels and report for `braid bench` and `doctor`. The config needs no model.
class BenchContext {
 public:
  // Joins the job, in the config's layout unless one is given, and runs `work` in it. Rank 0's
  // report goes to stdout.
  static void run(Config config, const RankEnvironment& environment,
                  std::optional<Topology> topology, bool as_json,
                  const std::function<void(BenchContext&)>& work);

  const Config& config() const { return config_; }  // with its device and precision resolved
  const Mesh& mesh() const { return job_.mesh(); }
  Kernels kernels() const { return kernels_; }
  at::TensorOptions options() const { return options_; }
  std::string device_name() const;
  bool ranks_share_devices() const { return turns_ > 1; }
  ReportWriter& report() { return report_; }

  // All ranks must call. Those that share a GPU or cores run `work` one at a time.
  void take_turns(const std::function<void()>& work) const;

 private:
  BenchContext(Config config, const RankEnvironment& environment, Job& job, bool as_json);

  Config config_;
  Job& job_;
  int local_rank_;
  int turns_ = 1;
  at::TensorOptions options_;
  std::unique_ptr<KernelVerifier> verifier_;
  std::unique_ptr<GemmAutotuner> autotuner_;
  Kernels kernels_ = Kernels::reference();
  ReportWriter report_;
};

}  // namespace braid
