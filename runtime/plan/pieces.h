#pragma once

#include <tuple>

#include "runtime/plan/arrangement.h"
#include "runtime/plan/schedule_shelf.h"
#include "runtime/plan/stage_plan.h"

namespace braid {

// An arrangement that the trainer accepts, with all that follows from it at once.
struct Situation {
  Arrangement arrangement;
  Topology topology;
  Pipeline pipeline;
  Sharding sharding;
  dry::Workload load;
  int64_t micro_batches;
  Network network;
};

// Makes the pieces of predictions for one model on one cluster. Layouts have most of them in
// common, so it keeps them all. `hardware` must outlive it.
class Pieces {
 public:
  Pieces(const Config& config, const Hardware& hardware, int world);
  Pieces(const Pieces&) = delete;
  Pieces& operator=(const Pieces&) = delete;

  const Config& config() const { return config_; }
  const Architecture& model() const { return model_; }
  const Hardware& hardware() const { return hardware_; }
  ScheduleShelf& shelf() { return shelf_; }

  Situation situation(const Arrangement& arrangement) const;
  const ModelShard& shard(const Situation& situation);
  const ModelCosts& costs(const Situation& situation);

  // Those of the pipeline's parts, among the layers.
  const std::vector<int64_t>& boundaries(const Situation& situation);

  // It must not outlive `situation`.
  PipelinePlan plan(const Situation& situation);

 private:
  using Cut = std::tuple<int, int, Partition>;

  static Cut cut_of(const Situation& situation);
  const std::vector<StageState>& states(const Situation& situation);

  Config config_;
  Architecture model_;
  const Hardware& hardware_;
  int world_;
  Precision precision_;
  ScheduleShelf shelf_;
  std::map<std::pair<int, int>, ModelShard> shards_;
  std::map<std::tuple<int, int, int, int64_t, Recompute, bool, bool, bool>, ModelCosts> costs_;
  std::map<Cut, std::vector<int64_t>> boundaries_;
  std::map<std::tuple<Cut, int, int, bool, Sharding>, std::vector<StageState>> states_;
};

}  // namespace braid
