#include "tests/support/scenario.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/stack.h>

#include <cmath>

#include "runtime/data/pair_collator.h"
#include "runtime/model/transformer.h"
#include "tests/support/cpu_recorder.h"
#include "tests/support/islands.h"
#include "tests/support/preference_pairs.h"
#include "tests/support/ranks.h"

namespace braid::test {
namespace {

constexpr double kNotHeld = INFINITY;

EngineOptions options_on(const Scenario& scenario, at::Device device) {
  EngineOptions options = scenario.options;
  options.kernels = scenario.fused ? Kernels::fused_on(device) : Kernels::reference();
  if (scenario.is_recordable && device.is_cpu()) options.kernels = recordable_kernels();
  return options;
}

// A document begins at about every fourth token.
at::Tensor positions_in_documents(const at::Tensor& text, const at::Tensor& places) {
  return places.sub(std::get<0>(places.mul(text.slice(1, 1).remainder(4).eq(0)).cummax(1)));
}

at::Tensor cu_seqlens_of(const at::Tensor& positions) {
  return at::constant_pad_nd(positions.flatten().eq(0).nonzero().flatten(), {0, 1},
                             positions.numel())
      .to(at::kInt);
}

// By the slices alone, so as not to depend on Placement::tiles.
void place(const at::Tensor& logical, const at::Tensor& local, const Placement& placement) {
  if (placement.slices.empty()) logical.copy_(local);
  int64_t start = 0;
  for (const Interval slice : placement.slices) {
    logical.narrow(placement.split_dimension, slice.begin, slice.size())
        .copy_(local.narrow(placement.split_dimension, start, slice.size()));
    start += slice.size();
  }
}

}  // namespace

Scenario::Scenario(Family family)
    : model{.family = family,
            .layers = 3,
            .hidden = 32,
            .heads = 8,
            .vocab = 37,
            .dropout = 0.1,
            .init_std = 0.1,
            .kv_heads = 4,
            .ffn = 48},
      options{.parallel = {.bucket_mib = 0.03},
              // A smaller eps would amplify the rounding noise in gradients that are near zero.
              .optimizer = {.lr = 1e-2, .eps = 1e-3, .clip_grad_norm = 0.5},
              .seed = 7,
              .staggers_gathers = true} {
  if (family->defaults.sliding_window > 0) model.sliding_window = 3;
  if (family->has_key("attention_soft_cap")) model.attention_soft_cap = 0.5;
  if (family->has_key("logit_soft_cap")) model.logit_soft_cap = 2;
  if (family->has_key("swiglu_limit")) model.swiglu_limit = 1;
  if (family->has_key("kv_lora_rank")) model.kv_heads = model.heads;
  if (family->has_key("linear_layers")) {
    model.partial_rotary_factor = 0.5;
    model.linear_layers = {0, 2};
  }
  if (family->has_key("routing_bias_rate")) model.routing_bias_rate = 0.03;
  if (!family->is_moe()) return;
  model.experts = 4;
  model.balance_loss = 0.3;  // enough to be a good part of the router's gradient
}

Scenario Scenario::reference() const {
  Scenario plain = *this;
  plain.micro_batch = global_batch;
  plain.fused = false;
  plain.options.dtype = at::kFloat;
  plain.options.recompute = Recompute::none;
  plain.options.optimizer.offload = false;
  return plain;
}

Batch Scenario::batch(int64_t step) const {
  const at::Tensor text = at::randint(model.vocab, {global_batch, sequence_length + 1},
                                      at::detail::createCPUGenerator(step), at::kLong);
  const at::Tensor labels = text.slice(1, 1).contiguous();
  for (int64_t i = 0; i < std::ssize(live_labels); ++i)
    labels[i].slice(0, live_labels[i]).fill_(-1);
  const at::Tensor places = at::arange(sequence_length).repeat({global_batch, 1});
  return {.tokens = text.slice(1, 0, -1).contiguous(),
          .labels = labels,
          .positions = isolates_documents ? positions_in_documents(text, places) : places,
          .sample_positions = places,
          .sample_ids = at::arange(global_batch).add_((step - 1) * global_batch),
          .step = at::scalar_tensor(step, at::kLong),
          .token_count = labels.ge(0).sum().clamp_min(1).to(at::kFloat)};
}

Training::Training(const Scenario& scenario, const Mesh& mesh)
    : scenario_(scenario),
      mesh_(mesh),
      layers_(scenario.layers ? scenario.layers(mesh)
                              : define_transformer({scenario.model, scenario.sequence_length}, mesh,
                                                   scenario.loss)),
      engine_(layers_, mesh, options_on(scenario, mesh.device())),
      islands_(scenario.islands, kLastIslandStep, engine_) {}

// With as little padding as the layout allows.
std::vector<Batch> Training::packed_pairs(int64_t step) const {
  const PreferencePairs& pairs = *scenario_.pairs;
  const int64_t batch = scenario_.global_batch;
  const int64_t multiple = int64_t{2} * mesh_.context().size() * mesh_.tensor().size();
  PairCollator collator(
      [&](int64_t id) { return pairs.order().at(id); },
      {batch, scenario_.micro_batch, scenario_.sequence_length, {}, {multiple, &pairs.reference()}},
      mesh_.replica(), mesh_.device());
  const std::shared_ptr<StagedBatch> staged = collator.stage({(step - 1) * batch, step * batch});
  staged->read();
  const std::span<const Batch> batches = staged->upload(step);
  collator.count_labels(mesh_.world(), mesh_.replica().count);
  return {batches.begin(), batches.end()};
}

std::vector<Batch> Training::micro_batches(int64_t step) const {
  if (scenario_.pairs) return packed_pairs(step);
  const Batch whole = scenario_.batch(step);
  const int64_t size = scenario_.micro_batch;
  const int64_t count = divide(scenario_.global_batch, size * mesh_.topology().replicas());
  const int64_t replica = mesh_.topology().replica_of(mesh_.rank());
  const Share island = islands_.loss_group().share();
  const at::Tensor labels = whole.labels.chunk(island.count)[island.index];
  const at::Tensor token_count = labels.ge(0).sum().clamp_min(1).to(at::kFloat);
  std::vector<Batch> batches;
  for (int64_t i = 0; i < count; ++i) {
    const auto rows = [&](const at::Tensor& field) {
      return field.narrow(0, (replica * count + i) * size, size).to(mesh_.device());
    };
    batches.push_back({rows(whole.tokens), rows(whole.labels), rows(whole.positions),
                       rows(whole.sample_positions), rows(whole.sample_ids),
                       whole.step.to(mesh_.device()), token_count.to(mesh_.device())});
    if (scenario_.isolates_documents)
      batches.back().cu_seqlens = cu_seqlens_of(batches.back().positions);
  }
  return batches;
}

StepOutcome Training::step(int64_t step) {
  const std::vector<Batch> batches = micro_batches(step);
  if (loaded_.empty() || scenario_.pairs) loaded_ = batches;
  for (size_t i = 0; i < batches.size(); ++i) {
    for (const auto field : {&Batch::tokens, &Batch::labels, &Batch::positions, &Batch::sample_ids,
                             &Batch::step, &Batch::token_count}) {
      (loaded_[i].*field).copy_(batches[i].*field);
    }
    loaded_[i].cu_seqlens = batches[i].cu_seqlens;
  }
  return engine_.update(scenario_.options.optimizer.lr, engine_.compute_gradients(loaded_));
}

double Training::evaluate(int64_t step) {
  const at::Tensor loss = engine_.evaluate(micro_batches(step));
  mesh_.world().all_reduce(loss).wait();
  return loss.item<double>();
}

NamedTensors Training::weights() {
  const DistributedDataParallel& model = engine_.optimizer().model();
  model.await_weights();
  return gather(model.weights(), &FlatLayout::held_span, &Span::offset);
}

NamedTensors Training::frozen_weights() {
  const FrozenWeights& frozen = engine_.optimizer().model().frozen();
  std::vector<HeldPart> parts;
  for (const Parameter& parameter : frozen.parameters()) {
    const Interval held = frozen.held_range(parameter);
    if (!held.empty())
      parts.push_back({parameter.placement(), held.begin, frozen.values_of(parameter, held)});
  }
  return gather(parts, Kind::frozen);
}

NamedTensors Training::buffers() {
  std::vector<HeldPart> parts;
  for (const Parameter& buffer : engine_.parameters().buffers())
    parts.push_back({buffer.placement(), 0, buffer.weight()});
  return gather(parts, Kind::buffer);
}

NamedTensors Training::gradients() {
  return gather(engine_.optimizer().buffers().gradients, &FlatLayout::owned_span, &Span::offset);
}

NamedTensors Training::state(const at::Tensor& buffer) {
  return gather(buffer, &FlatLayout::owned_span, &Span::state_offset);
}

NamedTensors Training::moments(int index) {
  const FlatLayout& layout = engine_.optimizer().model().layout();
  std::map<const Parameter*, std::vector<at::Tensor>> owned;
  for (const OptimizerState& state : engine_.optimizer().state()) {
    for (const auto& [parameter, span] : state.parameters)
      owned[parameter].push_back(state.flat.narrow(0, span.moment_offset, span.length));
  }
  std::vector<HeldPart> parts;
  for (const Parameter& parameter : engine_.parameters()) {
    const std::vector<at::Tensor>& all = owned.at(&parameter);
    parts.push_back({parameter.placement(),
                     layout.local_range(parameter, layout.owned_span(parameter)).begin,
                     index < std::ssize(all) ? all[index] : all.back()});
  }
  return gather(parts, Kind::trained);
}

NamedTensors Training::gather(const at::Tensor& buffer, SpanOf span_of, int64_t Span::* offset) {
  const FlatLayout& layout = engine_.optimizer().model().layout();
  std::vector<HeldPart> parts;
  for (const Parameter& parameter : engine_.parameters()) {
    const Span span = (layout.*span_of)(parameter);
    parts.push_back({parameter.placement(), layout.local_range(parameter, span).begin,
                     buffer.narrow(0, span.*offset, span.length)});
  }
  return gather(parts, Kind::trained);
}

NamedTensors Training::gather(const std::vector<HeldPart>& parts, Kind kind) {
  NamedTensors tensors;
  int64_t elements = 0;
  for (const LayerDefinition& layer : layers_) {
    if (const std::optional<Placement>& bias = layer.spec.routing_bias;
        bias && kind == Kind::buffer)
      elements += (tensors[bias->name] = at::empty(bias->shape)).numel();
    for (const Placement& placement : layer.spec.parameters) {
      if (kind != (placement.is_frozen ? Kind::frozen : Kind::trained)) continue;
      if (!tensors.emplace(placement.name, at::empty(placement.shape)).second) continue;
      elements += product(placement.shape);
    }
  }
  if (elements == 0) return {};
  const at::Tensor mine = at::full({elements}, kNotHeld);
  int64_t start = 0;
  for (auto& [name, tensor] : tensors) {
    tensor = mine.narrow(0, start, tensor.numel()).view(tensor.sizes());
    start += tensor.numel();
  }
  for (const auto& [placement, first, values] : parts) {
    const at::Tensor local = at::full(placement.local_shape(), kNotHeld);
    local.view(-1).narrow(0, first, values.numel()).copy_(values);
    place(tensors.at(placement.name), local, placement);
  }

  const at::Tensor all = at::empty({mesh_.world().size(), elements}, mesh_.device());
  mesh_.world().all_gather(all, mine.to(mesh_.device())).wait();
  mine.copy_(all.amin(0));
  EXPECT_TRUE(mine.isfinite().all().item<bool>()) << "some element is held by no rank, or is NaN";
  EXPECT_TRUE(all.masked_fill(all.eq(kNotHeld), -kNotHeld).amax(0).cpu().equal(mine))
      << "some element's copies differ";
  return tensors;
}

Outcome train(const Scenario& scenario, const Mesh& mesh) {
  Training training(scenario, mesh);
  Outcome outcome{training.weights()};
  std::vector<at::Tensor> losses;
  std::vector<at::Tensor> norms;
  for (int64_t step = 1; step <= scenario.steps; ++step) {
    const StepOutcome result = training.step(step);
    if (step == 1) outcome.first_gradients = training.gradients();
    losses.push_back(result.loss);
    norms.push_back(result.gradient_norm);
  }
  outcome.last_weights = training.weights();
  outcome.losses = at::stack(losses).cpu();
  outcome.norms = at::stack(norms).cpu();
  return outcome;
}

Outcome train(const Scenario& scenario, Topology topology) {
  Outcome outcome;
  run_threads(topology, [&](const Mesh& mesh) {
    Outcome mine = train(scenario, mesh);
    if (mesh.rank() == 0) outcome = std::move(mine);
  });
  return outcome;
}

void expect_agreement(const Outcome& actual, const Outcome& expected) {
  EXPECT_TRUE(agree(actual.first_gradients, expected.first_gradients));
  EXPECT_TRUE(agree(actual.last_weights, expected.last_weights));
  EXPECT_TRUE(agree(actual.losses, expected.losses));
  EXPECT_TRUE(agree(actual.norms, expected.norms));
}

}  // namespace braid::test
