#pragma once

#include "runtime/islands/islands.h"
#include "runtime/model/architecture.h"
#include "runtime/model/families/family_spec.h"
#include "runtime/model/losses/config.h"
#include "tests/support/agreement.h"

namespace braid::test {

class PreferencePairs;

// A few steps of training, described apart from the layout that runs them.
struct Scenario {
  // With GQA, dropout, an odd vocabulary, and clipping, caps and any usual window that bite.
  explicit Scenario(Family family = Family("llama"));

  ModelConfig model;
  int64_t sequence_length = 8;
  int64_t global_batch = 12;
  int64_t micro_batch = 2;
  int64_t steps = 1;
  bool fused = true;
  bool is_recordable = false;  // by cpu_recorder()
  bool isolates_documents = false;
  EngineOptions options;
  IslandsConfig islands;
  std::vector<int64_t> live_labels;  // by sample: how many labels count. Empty: all
  std::function<std::vector<LayerDefinition>(const Mesh&)> layers;  // null: the transformer
  LossConfig loss;
  std::shared_ptr<const PreferencePairs> pairs;  // if it takes those: in place of batch()

  // The oracle: the whole batch at once, in float, on the reference kernels. Run it on one rank.
  Scenario reference() const;

  // The global batch of a step.
  Batch batch(int64_t step) const;
};

// A scenario on one rank. The results are logical tensors on the CPU, and all ranks must ask for
// them together. Asking also checks that every element is held, and that its copies have the same
// bits.
class Training {
 public:
  Training(const Scenario& scenario, const Mesh& mesh);

  Engine& engine() { return engine_; }
  Islands& islands() { return islands_; }
  std::vector<Batch> micro_batches(int64_t step) const;

  // As the trainer does, it brings each batch to the addresses of the one before.
  StepOutcome step(int64_t step);
  double evaluate(int64_t step);

  NamedTensors weights();  // the trained ones
  NamedTensors frozen_weights();
  NamedTensors buffers();
  NamedTensors gradients();

  // Of a buffer that is laid out as the master weights are.
  NamedTensors state(const at::Tensor& buffer);

  // Each parameter's state tensor of that index, or its last if it has fewer.
  NamedTensors moments(int index);

 private:
  std::vector<Batch> packed_pairs(int64_t step) const;

  using SpanOf = Span (FlatLayout::*)(const Parameter&) const;
  NamedTensors gather(const at::Tensor& buffer, SpanOf span_of, int64_t Span::* offset);

  struct HeldPart {
    const Placement& placement;
    int64_t first;  // in the flat local tensor
    at::Tensor values;
  };
  enum class Kind : uint8_t { trained, frozen, buffer };
  NamedTensors gather(const std::vector<HeldPart>& parts, Kind kind);

  Scenario scenario_;
  const Mesh& mesh_;
  std::vector<LayerDefinition> layers_;
  Engine engine_;
  Islands islands_;
  std::vector<Batch> loaded_;
};

struct Outcome {
  NamedTensors first_weights;
  NamedTensors first_gradients;
  NamedTensors last_weights;
  at::Tensor losses;  // by step
  at::Tensor norms;
};

Outcome train(const Scenario& scenario, const Mesh& mesh);

// Over threads.
Outcome train(const Scenario& scenario, Topology topology = {});

void expect_agreement(const Outcome& actual, const Outcome& expected);

}  // namespace braid::test
