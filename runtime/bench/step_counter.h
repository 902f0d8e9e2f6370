#pragma once

#include <ATen/record_function.h>

#include <map>
#include <optional>

#include "kernels/profiler.h"
#include "parallel/mesh.h"
#include "utils/gpu_call_counter.h"
#include "utils/json_text.h"

namespace braid {

// Counts the work of one rank's steps, which unlike their time is the same in every run.
class StepCounter final : public Watcher {
 public:
  // `profiler` is the engine's. Bytes and exposed collectives are counted only while it is on.
  StepCounter(const Mesh& mesh, const KernelProfiler& profiler);

  // The counts of `step`. Those of the GPU's calls are absent on a CPU.
  Json count(const std::function<void()>& step);

  void started(const Activity& wait) override;
  void enter(const Activity& activity) override;
  void leave(const Activity& /*activity*/) override {}

 private:
  struct Counts {
    double aten_bytes = 0;  // of the operations that the profiler does not cover
    int64_t collectives = 0;
    int64_t exposed = 0;
    int64_t messages = 0;
  };
  struct AtenCall;

  at::CallbackHandle observe_aten();

  const KernelProfiler& profiler_;
  std::optional<GpuCallCounter> gpu_;
  Counts counts_;
  std::map<int64_t, double> flops_at_start_;  // by Activity::operation_id
  int aten_depth_ = 0;
};

}  // namespace braid
