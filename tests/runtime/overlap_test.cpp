#include "tests/support/live_bytes.h"
#include "tests/support/scenario.h"

// Communication overlaps the layers' compute. hidden_traffic times what that gains.
namespace braid::test {
namespace {

// A group's operations run in order, so waiting for one sees all the earlier ones through.
struct Backlog {
  std::vector<Operation::Kind> started;
  size_t finished = 0;

  bool has(Operation::Kind kind) const {
    return std::ranges::count(std::span(started).subspan(finished), kind) > 0;
  }
};

class Backlogged final : public Transport {
 public:
  explicit Backlogged(Backlog& backlog) : backlog_(backlog) {}
  std::function<void()> start(const Operation& operation) override {
    backlog_.started.push_back(operation.kind);
    return [this, number = backlog_.started.size()] {
      backlog_.finished = std::max(backlog_.finished, number);
    };
  }

 private:
  Backlog& backlog_;
};

// Of the blocks' forwards and backwards in a second step on rank 0: the share that run while that
// axis has such an operation under way.
double share_overlapped(const Scenario& scenario, Topology topology, Axis axis,
                        Operation::Kind kind, Pass pass) {
  std::map<Axis, Backlog> backlogs;
  const Mesh mesh(topology, 0, at::kCPU, [&](const Group& group) {
    return std::make_unique<Backlogged>(backlogs[group.axis]);
  });
  Training training(scenario, mesh);
  training.step(1);
  double all = 0;
  double overlapped = 0;
  const auto look = [&] {
    ++all;
    overlapped += backlogs[axis].has(kind) ? 1 : 0;
  };
  training.engine().stage().set_output_hook(
      [&](int64_t, const std::string& name, const at::Tensor& output) {
        if (!name.starts_with("blocks")) return output;
        if (pass == Pass::forward) look();
        if (pass == Pass::backward) output.register_hook([&](const at::Tensor&) { look(); });
        return output;
      });
  training.step(2);
  return overlapped / all;
}

TEST(Overlap, KeepsWeightsAndGradientsTravellingUnderEveryBlock) {
  using enum Operation::Kind;
  for (const bool shards_weights : {false, true}) {
    for (const bool overlap : {true, false}) {
      Scenario scenario;
      scenario.micro_batch = 6;
      scenario.options.optimizer.shard_weights = shards_weights;
      scenario.options.parallel = {.overlap = overlap, .bucket_mib = 0};
      EXPECT_EQ(share_overlapped(scenario, {.data = 2}, Axis::data, all_gather, Pass::forward),
                overlap ? 1 : 0);
      // The hook runs before a block's backward, and so before the head's reduce-scatter starts.
      EXPECT_DOUBLE_EQ(
          share_overlapped(scenario, {.data = 2}, Axis::data, reduce_scatter, Pass::backward),
          (overlap ? 1 : 0) * (shards_weights ? 2.0 / 3 : 1));
    }
  }
}

// Its layers' own collectives would queue behind the all-gathers of a whole model.
TEST(Overlap, GathersWeightsTwoBucketsAheadOfTensorRanks) {
  for (const int tensor : {1, 2}) {
    Scenario scenario;
    scenario.model.layers = 8;
    scenario.options.parallel.bucket_mib = 0;
    Backlog data;
    Backlog others;
    const Mesh mesh({.tensor = tensor, .data = 2}, 0, at::kCPU, [&](const Group& group) {
      return std::make_unique<Backlogged>(group.axis == Axis::data ? data : others);
    });
    Training training(scenario, mesh);
    training.step(1);
    size_t most = 0;
    training.engine().stage().set_output_hook([&](int64_t, const std::string&,
                                                  const at::Tensor& output) {
      most =
          std::max<size_t>(most, std::ranges::count(std::span(data.started).subspan(data.finished),
                                                    Operation::Kind::all_gather));
      return output;
    });
    training.step(2);
    EXPECT_EQ(most, tensor == 1 ? 9 : 2);
  }
}

TEST(Overlap, SendsAnActivationUnderTheNextForward) {
  for (const bool overlap : {true, false}) {
    Scenario scenario;
    scenario.options.parallel = {.schedule = PipelineSchedule::gpipe, .overlap = overlap};
    EXPECT_DOUBLE_EQ(share_overlapped(scenario, {.pipeline = 2}, Axis::pipeline,
                                      Operation::Kind::exchange, Pass::forward),
                     overlap ? 5.0 / 6 : 0);
  }
}

// Notes, for each exchange, whether the rank made any tensor between its start and its wait.
class WorkWitness final : public Transport {
 public:
  WorkWitness(LiveBytes& bytes, std::vector<bool>& worked) : bytes_(bytes), worked_(worked) {}
  std::function<void()> start(const Operation& operation) override {
    if (operation.kind != Operation::Kind::exchange) return [] {};
    return [this, before = bytes_.made()] { worked_.push_back(bytes_.made() > before); };
  }

 private:
  LiveBytes& bytes_;
  std::vector<bool>& worked_;
};

TEST(Overlap, HidesEveryTransferOfTheContextRing) {
  for (const bool overlap : {true, false}) {
    Scenario scenario;
    scenario.micro_batch = scenario.global_batch;
    scenario.options.parallel.overlap = overlap;
    LiveBytes bytes;
    std::vector<bool> worked;
    const Mesh mesh({.context = 4}, 1, at::kCPU,
                    [&](const Group&) { return std::make_unique<WorkWitness>(bytes, worked); });
    Training(scenario, mesh).step(1);
    // In three blocks, three hops each for forward's keys, backward's keys and their gradients.
    EXPECT_EQ(worked, std::vector(27, overlap));
  }
}

}  // namespace
}  // namespace braid::test
