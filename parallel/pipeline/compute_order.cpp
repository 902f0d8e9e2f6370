#include "parallel/pipeline/compute_order.h"

#include <algorithm>

#include "utils/partition.h"

namespace braid {
namespace {

// Interleaving passes a group of micro-batches through one chunk before the next. A group needs
// `stages` members to fill the pipeline, so the remainder is spread over the groups.
int64_t group_count(const Pipeline& pipeline, int64_t micro_batches) {
  return std::max<int64_t>(micro_batches / pipeline.stages, 1);
}

}  // namespace

int64_t warmup_forwards(const Pipeline& pipeline, int stage, int64_t micro_batches) {
  const int64_t later_stages = pipeline.stages - 1 - stage;
  if (pipeline.schedule == PipelineSchedule::gpipe) return micro_batches * pipeline.chunks;
  if (pipeline.chunks == 1) return later_stages;
  const int64_t largest_group = divide_up(micro_batches, group_count(pipeline, micro_batches));
  return 2 * later_stages + (pipeline.chunks - 1) * largest_group;
}

Schedule forward_order(const Pipeline& pipeline, int64_t micro_batches) {
  Schedule order;
  const int64_t groups = group_count(pipeline, micro_batches);
  for (int64_t group = 0; group < groups; ++group) {
    const Interval members = uniform_part(micro_batches, groups, group);
    for (int chunk = 0; chunk < pipeline.chunks; ++chunk) {
      for (int64_t i = members.begin; i < members.end; ++i)
        order.push_back({Action::Kind::forward, i, chunk});
    }
  }
  return order;
}

// Zero-bubble is the ZB-H1 of Qi et al. (2023). Under 1F1B, stage s holds s fewer micro-batches
// than stage 0. So it has the memory to defer that many wgrads, and runs them at the end, while the
// last gradient travels to stage 0.
Schedule training_order(const Pipeline& pipeline, int stage, int64_t micro_batches) {
  const Schedule forwards = forward_order(pipeline, micro_batches);
  const int64_t passes = std::ssize(forwards);
  const int64_t warmup = std::min(warmup_forwards(pipeline, stage, micro_batches), passes);
  const bool defers = pipeline.defers_wgrad();

  Schedule order;
  const auto add = [&](Action::Kind kind, int64_t pass) {
    if (pass < 0 || pass >= passes) return;
    const Action& forward = forwards[pass];
    const bool goes_back = kind != Action::Kind::forward;
    order.push_back({kind, forward.micro_batch,
                     goes_back ? pipeline.chunks - 1 - forward.chunk : forward.chunk});
  };
  for (int64_t turn = 0; turn < passes + warmup + stage; ++turn) {
    add(Action::Kind::forward, turn);
    add(defers ? Action::Kind::dgrad : Action::Kind::backward, turn - warmup);
    if (defers) add(Action::Kind::wgrad, turn - warmup - stage);
  }
  return order;
}

}  // namespace braid
