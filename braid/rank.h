#pragma once

#include "runtime/engine.h"
#include "runtime/health/straggler_detector.h"

namespace c10d {
class Store;
}

namespace braid {

struct JobOptions {
  ParallelConfig parallel;       // the ranks that it leaves over are data replicas
  bool uses_gpus = true;         // if there are any
  double timeout_seconds = 120;  // without progress, after which the job has hung; 0: never
};

// What this process has of its job.
struct Rank {
  const Mesh& mesh;
  c10d::Store& store;

  // These two suit the layout and the device: bf16 on a GPU, fp32 on a CPU, and a detector that is
  // on, times whole steps, logs its verdicts and opens no port. Change them at will.
  EngineOptions engine_options;
  StragglerOptions straggler_options;

  // Call at the top of each step. Until the first call, any work counts as progress. From then on,
  // only a new step, a pass, a transfer or a save does, so no other work may outlast the timeout.
  std::function<void(int64_t step)> begin_step;

  // This replica's share of a global batch, on the device. All ranks give the same `inputs` and
  // `labels`, of which the first dimension counts samples. The loss is to be a mean over all the
  // labels' elements, but for integer ones below 0.
  std::vector<Batch> micro_batches(const at::Tensor& inputs, const at::Tensor& labels,
                                   int64_t micro_batch) const;
};

// Joins the job that a launcher has described, or else is its only rank, and calls `work`. Returns
// once all ranks have. If `work` throws or the job hangs on any rank, all processes end with status
// 1 and one message that names the rank. An InputError is shown as it is, with status 2.
void run_rank(const JobOptions& options, const std::function<void(const Rank&)>& work);

}  // namespace braid
