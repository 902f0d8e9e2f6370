#include "runtime/plan/sharded_replay.h"

#include <utility>

namespace braid {
namespace {

class ShardedReplay {
 public:
  explicit ShardedReplay(const PipelinePlan& plan)
      : plan_(plan),
        state_(*plan.stages.front().state),
        ledger_(plan.hardware, plan.network),
        itinerary_(state_.buckets_by_layer(), plan.overlap) {}

  // All micro-batches but the first and the last go alike.
  ShardedStep run(int64_t micro_batches) {
    const int64_t replayed = std::min<int64_t>(micro_batches, 3);
    itinerary_.begin_step(replayed);
    Cost passes;
    for (int64_t i = 0; i < replayed; ++i) {
      run_micro_batch();
      passes.then(ledger_.close(), i == 1 ? 1 + micro_batches - replayed : 1);
    }
    Itinerary::finish_step(*this);
    return {passes.then(ledger_.close()), fullest_};
  }

 private:
  friend Itinerary;
  using Buckets = Itinerary::Buckets;

  struct Moving {
    int64_t bytes;
    Ledger::Flight flight;
  };

  void run_micro_batch() {
    const auto layers = static_cast<int>(plan_.layers.layers());
    for (int layer = 0; layer < layers; ++layer) {
      visit(layer, Pass::forward);
      if (layer == layers - 1) begin_gradients(layer);  // the head takes them in forward
      pass(plan_.layers[layer].forward);
    }
    for (int layer = layers; layer-- > 0;) {
      visit(layer, Pass::backward);
      begin_gradients(layer);
      pass(plan_.layers[layer].backward);
    }
  }

  void visit(int layer, Pass pass) {
    itinerary_.visit(layer, pass, *this);
    for (const size_t bucket : itinerary_.buckets_of(layer)) {
      if (weights_.contains(bucket)) ledger_.wait(weights_[bucket].flight);
    }
  }

  void pass(const Cost& cost) {
    Fullest now{activations_, 0, cost.peak};
    for (const auto& [bucket, weights] : weights_) now.buffers += weights.bytes;
    for (const size_t bucket : gradients_) now.buffers += state_.reduction(bucket).bytes;
    for (const Moving& scatter : scatters_) now.buffers += scatter.bytes;
    if (now.total() > fullest_.total()) fullest_ = now;
    activations_ += cost.growth;
    ledger_.add(cost);
  }

  void begin_gradients(int layer) {
    for (const size_t bucket : itinerary_.buckets_of(layer)) {
      if (gradients_.insert(bucket).second) ledger_.move(state_.reduction(bucket).bytes);
    }
  }

  void gather(const Buckets& buckets) {
    for (const size_t bucket : buckets) {
      const std::optional<Traffic> traffic = state_.gathering(bucket);
      if (traffic && !weights_.contains(bucket))
        weights_[bucket] = {traffic->bytes, ledger_.start(*traffic)};
    }
  }

  void release_weights_except(const Buckets& kept) {
    for (auto& [bucket, weights] : weights_) {
      if (!kept.contains(bucket)) ledger_.wait(weights.flight);
    }
    std::erase_if(weights_, [&](const auto& entry) { return !kept.contains(entry.first); });
  }

  void scatter_gradients_except(const Buckets& kept) {
    for (const size_t bucket : gradients_) {
      const Traffic traffic = state_.reduction(bucket);
      if (!kept.contains(bucket)) scatters_.push_back({traffic.bytes, ledger_.start(traffic)});
    }
    std::erase_if(gradients_, [&](size_t bucket) { return !kept.contains(bucket); });
  }

  void finish_scatters() {
    for (Moving& scatter : std::exchange(scatters_, {})) {
      ledger_.wait(scatter.flight);
      ledger_.move(3 * scatter.bytes / plan_.network.ranks(Axis::data));
    }
  }

  const PipelinePlan& plan_;
  const StageState& state_;
  Ledger ledger_;
  Itinerary itinerary_;
  std::map<size_t, Moving> weights_;  // by bucket
  Buckets gradients_;
  std::vector<Moving> scatters_;
  int64_t activations_ = 0;
  Fullest fullest_;
};

}  // namespace

ShardedStep replay_sharded(const PipelinePlan& plan, int64_t micro_batches) {
  return ShardedReplay(plan).run(micro_batches);
}

}  // namespace braid
