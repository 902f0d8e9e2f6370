#include "runtime/plan/bounds.h"

#include "runtime/plan/stage_state.h"

namespace braid {
namespace {

// Of some layers, in sums that need no replay.
struct Burden {
  double forward = 0;  // these three are seconds for a micro-batch
  double backward = 0;
  double deferred = 0;
  double saved = 0;  // bytes for a micro-batch
  double state = 0;
  double traffic = 0;  // the seconds that their weights and gradients take in a step

  double work() const { return forward + backward + deferred; }

  Burden plus(const Burden& other, double times = 1) const {
    return {forward + times * other.forward,   backward + times * other.backward,
            deferred + times * other.deferred, saved + times * other.saved,
            state + times * other.state,       traffic + times * other.traffic};
  }
};

// What each element of a parameter with replicas along `axis` adds.
Burden burden_of_element(const Situation& situation, Axis axis) {
  constexpr int64_t kMany = int64_t{1} << 40;  // so that latency counts for nothing
  const int64_t element = situation.load.element();
  const Network& network = situation.network;
  const auto share = [&](Sharding from) {
    return situation.sharding >= from ? 1.0 / network.ranks(axis) : 1.0;
  };
  const int64_t moved = dry::kFloatBytes + (situation.sharding == Sharding::none ? 4 : element);
  return {
      .state = static_cast<double>(element + dry::kFloatBytes) * share(Sharding::weights) +
               static_cast<double>(optimizer_bytes_beside(element)) * share(Sharding::optimizer),
      .traffic = network.seconds({axis, Traffic::Kind::all_gather, kMany * moved}) / kMany};
}

class Burdens {
 public:
  Burdens(Pieces& pieces, const Situation& situation)
      : shard_(pieces.shard(situation)),
        dense_(burden_of_element(situation, Axis::data)),
        experts_(burden_of_element(situation, Axis::expert_data)) {}

  Interval all() const { return {0, std::ssize(shard_.layers())}; }

  Burden of_state(Interval layers) const {
    return Burden()
        .plus(dense_, static_cast<double>(shard_.elements(layers, Axis::data)))
        .plus(experts_, static_cast<double>(shard_.elements(layers, Axis::expert_data)));
  }

  Burden of(Interval layers, const ModelCosts& costs) const {
    Burden sum = of_state(layers);
    costs.for_each_run(layers, [&](const dry::LayerCosts& each, int64_t count) {
      sum = sum.plus({each.forward.seconds, each.backward.seconds, each.deferred.seconds,
                      static_cast<double>(each.forward.growth)},
                     static_cast<double>(count));
    });
    return sum;
  }

 private:
  const ModelShard& shard_;
  Burden dense_;
  Burden experts_;
};

// The data ranks' traffic can hide only behind the first forwards and the last backwards of a
// stage's chunks, and even there it is not free.
double seconds_of(const Burden& stage, const Situation& situation, const Hardware& hardware) {
  const auto micro_batches = static_cast<double>(situation.micro_batches);
  double traffic = stage.traffic;
  double hiding = stage.work() * micro_batches;
  if (situation.sharding == Sharding::weights) {
    traffic *= micro_batches;
  } else if (situation.pipeline.stages == 1) {
    hiding = stage.work();
  }
  return stage.work() * micro_batches + std::max(traffic - hiding, hardware.overlap_cost * traffic);
}

std::vector<Burden> burdens_of_parts(Pieces& pieces, const Situation& situation) {
  const Burdens burdens(pieces, situation);
  const ModelCosts& costs = pieces.costs(situation);
  const std::vector<int64_t>& bounds = pieces.boundaries(situation);
  std::vector<Burden> parts(bounds.size() - 1);
  for (size_t i = 0; i < parts.size(); ++i)
    parts[i] = burdens.of({bounds[i], bounds[i + 1]}, costs);
  return parts;
}

}  // namespace

double least_bytes(Pieces& pieces, const Arrangement& arrangement) {
  const Situation situation = pieces.situation(arrangement);
  const Burdens burdens(pieces, situation);
  const double inputs =
      static_cast<double>(pieces.model().layers) * static_cast<double>(situation.load.held_bytes());
  return (burdens.of_state(burdens.all()).state + inputs) / situation.pipeline.stages;
}

// Deferring hides no traffic that plain backward shows, so it only adds work.
Bound bound_of_any_schedule(Pieces& pieces, const Arrangement& arrangement) {
  const Situation situation = pieces.situation(arrangement);
  const Burdens burdens(pieces, situation);
  const Burden mean = Burden().plus(burdens.of(burdens.all(), pieces.costs(situation)),
                                    1.0 / situation.pipeline.stages);
  return {seconds_of(mean, situation, pieces.hardware()), mean.state + mean.saved};
}

// A stage cannot begin until a micro-batch has come through those before it, and the step cannot
// end until its last one has gone back through them and the first stage has reduced its gradients.
Bound bound_of(Pieces& pieces, const Arrangement& arrangement) {
  const Situation situation = pieces.situation(arrangement);
  const Pipeline& pipeline = situation.pipeline;
  const std::vector<Burden> parts = burdens_of_parts(pieces, situation);
  const std::vector<int64_t>& in_flight =
      pieces.shelf().in_flight(pipeline, situation.micro_batches);
  const auto boundary = static_cast<double>(situation.load.held_bytes());
  Bound bound;
  double way_there = 0;
  // It begins as that traffic of the first part's which nothing can hide.
  double way_back = std::max(parts.front().traffic - parts.front().work(), 0.0);
  for (int stage = 0; stage < pipeline.stages; ++stage) {
    Burden own;
    double held = 0;
    double longest_deferred = 0;
    for (int part = stage; part < pipeline.parts(); part += pipeline.stages) {
      own = own.plus(parts[part]);
      // The first part sends its output on, and has no input in its place.
      held +=
          static_cast<double>(in_flight[part]) * (parts[part].saved - (part == 0 ? boundary : 0));
      longest_deferred = std::max(longest_deferred, parts[part].deferred);
    }
    const double passes = own.work() * static_cast<double>(situation.micro_batches);
    const double after_last_backward = (stage + 1) * longest_deferred;
    bound.bytes = std::max(bound.bytes, own.state + held);
    bound.seconds = std::max({bound.seconds, seconds_of(own, situation, pieces.hardware()),
                              way_there + passes + std::max(way_back - after_last_backward, 0.0)});
    way_there += parts[stage].forward;
    way_back += parts[stage].backward;
  }
  return bound;
}

}  // namespace braid
