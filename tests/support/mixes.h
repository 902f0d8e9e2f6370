#pragma once

#include <random>

#include "runtime/config/keys.h"
#include "runtime/config/layout.h"
#include "runtime/config/parallel_checks.h"
#include "runtime/config/tuning_checks.h"
#include "tests/support/preference_pairs.h"
#include "tests/support/scenario.h"
#include "utils/hash.h"
#include "utils/host.h"

// The layout sweep.
namespace braid::test {

inline constexpr int kMaxRanks = 16;
inline constexpr int kMixesOfAModel = 11;

inline constexpr int kModelsInTheLongForm = 20;

// The sweeps' budget. The long form draws the same models first.
inline int models_of_a_family() {
  return environment_variable("BRAID_LONG_SWEEPS") ? kModelsInTheLongForm : 2;
}

// Of a family, for each kind of tuning.
inline int tuned_models() { return models_of_a_family() / 2; }

struct Mix {
  Scenario scenario;
  Topology topology;
  Config config;
};

enum class Tuning : uint8_t { freezing, lora, qlora };

// Draws random config keys, and lets the config's own checks reject bad combinations.
class MixDrawer {
 public:
  explicit MixDrawer(Family family, std::optional<Tuning> tuning = {})
      : family_(family),
        tuning_(tuning),
        random_(named_key(tuning ? static_cast<int>(*tuning) + 1 : 0, family.name())) {}

  // And with a parameter group and a z-loss.
  MixDrawer with_muon() const {
    MixDrawer drawer = *this;
    drawer.has_muon_ = true;
    return drawer;
  }

  MixDrawer with_bf16_moments() const {
    MixDrawer drawer = *this;
    drawer.has_bf16_moments_ = true;
    return drawer;
  }

  MixDrawer with_dpo() const {
    MixDrawer drawer = *this;
    drawer.has_dpo_ = true;
    return drawer;
  }

  Scenario draw_model() {
    Scenario scenario(family_);
    // At the usual rate, eleven steps of so narrow a model can make even one process's reference
    // and fused kernels differ by the whole tolerance.
    scenario.options.optimizer.lr = 3e-3;
    if (has_muon_) {
      scenario.options.optimizer.name = OptimizerName::muon;
      scenario.options.optimizer.groups = {
          {{"head.norm.weight", "blocks.0.attention.qkv.weight"}, 2, 0.3}};
      scenario.options.z_loss = 0.01;
    }
    if (has_bf16_moments_) scenario.options.optimizer.moments = MomentDtype::bf16;
    // Their updates are compared at equal gradients, and its factor would round differently.
    if (has_muon_ || has_bf16_moments_) scenario.options.optimizer.clip_grad_norm = 0;
    ModelConfig& model = scenario.model;
    model.layers = one_of<int64_t>({1, 2, 3, 4, 5, 7});
    model.heads = 12;
    model.kv_heads = one_of<int64_t>({1, 2, 3, 4, 12});
    model.head_dim = one_of<int64_t>({4, 6});
    model.hidden = one_of<int64_t>({16, 19});
    model.ffn = 24;
    model.tie_embeddings = coin();
    model.dropout = one_of({0.0, 0.2, 0.2});
    if (family_->has_key("attention_bias")) model.attention_bias = coin();
    if (family_->has_key("mlp_bias")) model.mlp_bias = model.attention_bias;
    // Norms of small outputs amplify rounding: even at 1e-2, an ulp in the weights of seven such
    // blocks moves one process's gradients by up to three times the tolerance.
    if (family_->traits.post_norms) model.norm_eps = 0.1;
    draw_attention(model);
    scenario.sequence_length = one_of<int64_t>({5, 6, 12, 24});
    if (family_->is_moe()) draw_experts(model);
    while (tuning_ && !draw_tuning(model, *tuning_)) {
    }
    if (has_dpo_) draw_dpo(scenario);
    return scenario;
  }

  Mix draw_mix(const Scenario& model) {
    ++drawn_;
    while (true) {
      const int data = one_of({1, 2, 2, 3, 4});
      Config config = draw_config(model, data);
      const ParallelConfig& parallel = config.parallel;
      const auto world =
          static_cast<int>(parallel.tensor * parallel.context * parallel.pipeline * data);
      if (world > kMaxRanks) continue;
      try {
        check_parallel_keys(config);
        config.optimizer.offload = drawn_ % 3 == 2;
        return {scenario_of(model, config), choose_topology(config, world), config};
      } catch (const InputError&) {
        continue;
      }
    }
  }

 private:
  template <class Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[random_() % values.size()];
  }
  bool coin() { return random_() % 2 == 0; }

  // A context rank has from 2 to 12 tokens, in two chunks. Under a window of 1, the gradients of Q
  // and K would be nothing but rounding.
  void draw_attention(ModelConfig& model) {
    if (family_->has_key("sliding_window"))
      model.sliding_window =
          family_->defaults.sliding_window > 0 || coin() ? one_of({2, 3, 4, 9}) : 0;
    if (family_->has_key("sliding_layers") && model.sliding_window > 0 && coin())
      model.sliding_layers = {static_cast<int64_t>(random_() % model.layers)};
    if (family_->has_key("nope_layers") && coin()) model.nope_layers = {0};
    if (family_->has_key("partial_rotary_factor"))
      model.partial_rotary_factor = model.head_dim == 4 ? 0.5 : 0.7;
    if (family_->has_key("qk_norm")) model.qk_norm = coin();
    if (family_->has_key("kv_lora_rank")) draw_latent_attention(model);
    if (family_->has_key("linear_layers")) draw_deltanet(model);
  }

  void draw_latent_attention(ModelConfig& model) {
    model.kv_heads = model.heads;
    model.kv_lora_rank = one_of({8, 11});
    model.q_lora_rank = one_of({0, 10});
    model.rope_head_dim = one_of({2, 4});
    model.value_head_dim = one_of({3, 8, 12});
    model.rope_interleave = coin();
  }

  // The convolution may reach over several context ranks' chunks.
  // Where a query is nearly orthogonal to a document's first keys, a head's output is tiny, and its
  // norm amplifies rounding: at 1e-6, one process's two forms of the kernels differ by 4e-6.
  void draw_deltanet(ModelConfig& model) {
    model.norm_eps = 1e-3;
    model.linear_layers = {0};
    for (int64_t block = 2; block < model.layers; block += 2) model.linear_layers->push_back(block);
    model.linear_key_heads = one_of({4, 6});
    model.linear_value_heads = *model.linear_key_heads * one_of({1, 2});
    model.linear_key_dim = one_of({5, 8});
    model.linear_value_dim = one_of({6, 8});
    model.linear_conv_size = one_of({2, 4, 4});
  }

  void draw_experts(ModelConfig& model) {
    model.experts = one_of<int64_t>({4, 6, 12});
    model.experts_per_token = one_of<int64_t>({1, 2, 3});
    if (family_->has_key("shared_ffn")) model.shared_ffn = 12;
    if (family_->has_key("shared_experts")) model.shared_experts = one_of({1, 2});
    if (family_->has_key("expert_groups") && model.experts > 4) {
      model.expert_groups = 3;
      model.groups_per_token = 2;
    }
    if (!family_->has_key("dense_layers")) return;
    model.normalize_routing = coin();
    if (model.layers == 1 || coin()) return;
    model.dense_layers = {static_cast<int64_t>(random_() % model.layers)};
    model.dense_ffn = 36;
  }

  void draw_dpo(Scenario& scenario) {
    using enum DpoLossType;
    scenario.model.dropout = scenario.model.tuning.lora.dropout = 0;
    scenario.loss = {LossKind::dpo,
                     {.beta = 0.5,
                      .loss_type = one_of({sigmoid, ipo, robust}),
                      .sft_weight = one_of({0.0, 0.3})}};
    if (scenario.loss.dpo.loss_type != ipo) scenario.loss.dpo.label_smoothing = one_of({0.0, 0.1});
    scenario.options.z_loss = one_of({0.0, 0.01});
    scenario.pairs = std::make_shared<PreferencePairs>(/*count=*/61, scenario.model.vocab,
                                                       scenario.sequence_length);
  }

  // Returns whether the config's checks accept it.
  bool draw_tuning(ModelConfig& model, Tuning kind) {
    using Patterns = std::vector<std::string>;
    const std::string lower = concat("blocks.{0..", random_() % model.layers, '}');
    TuningConfig& tuning = model.tuning = {};
    if (coin()) tuning.trainable_tokens = {1, 2, 20, 36};
    if (kind == Tuning::freezing) {
      tuning.freeze = one_of<Patterns>({{"embedding", lower},
                                        {"embedding", lower, "norm"},
                                        {"embedding", "blocks"},
                                        {"head", "attention"},
                                        {"mlp", "bias"}});
    } else {
      tuning.freeze = one_of<Patterns>({{}, {}, {lower}});
      tuning.lora = {.rank = one_of({1, 3, 8}),
                     .alpha = 8,
                     .dropout = one_of({0.0, 0.2}),
                     .rslora = coin(),
                     .targets = one_of<Patterns>({{kAllLinear},
                                                  {kAllLinear},
                                                  {"q_proj", "v_proj", "up_proj"},
                                                  {"k_proj", "down_proj"},
                                                  {"gate_up_proj", "o_proj"},
                                                  {"c_attn"}}),
                     .modules_to_save =
                         one_of<Patterns>({{}, {}, {"norm"}, {"lm_head", "bias"}, {"embedding"}}),
                     .base = kind == Tuning::qlora ? LoraBase::nf4 : LoraBase::full};
    }
    try {
      check_tuning({model, 1});
    } catch (const InputError&) {
      return false;
    }
    return true;
  }

  Config draw_config(const Scenario& model, int data) {
    using enum PipelineSchedule;
    Config config{.model = model.model, .data = {.sequence_length = model.sequence_length}};
    ParallelConfig& parallel = config.parallel;
    parallel = {.tensor = one_of({1, 2, 2, 3, 4, 6}),
                .pipeline = one_of({1, 2, 2, 3, 3, 4, 6}),
                .context = one_of({1, 1, 2, 2, 3, 4}),
                .expert = family_->is_moe() ? one_of({1, 2, 2, 3, 4, 6}) : 1,
                .sequence = coin(),
                .schedule = one_of({gpipe, one_forward_one_backward, one_forward_one_backward,
                                    interleaved, zero_bubble}),
                .chunks = one_of({1, 1, 2, 3}),
                .overlap = one_of({true, true, false}),
                .bucket_mib = one_of({0.0, 0.02, 128.0})};
    parallel.tensor_overlap = parallel.overlap && parallel.bucket_mib > 0;
    parallel.partition =
        one_of<Partition>({StagePartition::balanced, StagePartition::uniform,
                           draw_counts(parallel.pipeline * parallel.chunks, model.model.layers)});
    config.optimizer.distributed = one_of({true, true, true, false});
    config.optimizer.shard_weights = one_of({true, true, false});
    if (config.optimizer.distributed)
      config.optimizer.shard_group = draw_shard_group(parallel.context * data);
    config.train.recompute = one_of({Recompute::none, Recompute::selective, Recompute::full});
    config.train.micro_batch = one_of({1, 2});
    config.train.global_batch = config.train.micro_batch * data * one_of({1, 2, 3, 4, 5, 7});
    return config;
  }

  // Few mixes have ranks enough for several groups of several, so most of those get them.
  std::optional<int64_t> draw_shard_group(int64_t ranks) {
    const std::vector<int64_t> sizes = divisors(ranks);
    if (sizes.size() > 2 && random_() % 4 != 0) return sizes[1 + random_() % (sizes.size() - 2)];
    return random_() % 8 == 0 ? one_of<int64_t>({1, ranks + 1}) : std::optional<int64_t>();
  }

  BlockCounts draw_counts(int64_t parts, int64_t blocks) {
    BlockCounts counts(parts);
    for (int64_t i = 0; i < blocks; ++i) ++counts[random_() % parts];
    return counts;
  }

  Scenario scenario_of(Scenario scenario, const Config& config) {
    scenario.global_batch = config.train.global_batch;
    scenario.micro_batch = config.train.micro_batch;
    scenario.options.parallel = config.parallel;
    scenario.options.recompute = config.train.recompute;
    scenario.options.optimizer.distributed = config.optimizer.distributed;
    scenario.options.optimizer.shard_weights = config.optimizer.shard_weights;
    scenario.options.optimizer.shard_group = config.optimizer.shard_group;
    scenario.options.optimizer.offload = config.optimizer.offload;
    scenario.fused = one_of({true, true, false});
    scenario.isolates_documents = coin() || has_dpo_;
    if (coin()) return scenario;
    scenario.live_labels = {scenario.sequence_length};
    while (std::ssize(scenario.live_labels) < scenario.global_batch)
      scenario.live_labels.push_back(static_cast<int64_t>(random_() % scenario.sequence_length));
    return scenario;
  }

  Family family_;
  std::optional<Tuning> tuning_;
  bool has_muon_ = false;
  bool has_bf16_moments_ = false;
  bool has_dpo_ = false;
  int drawn_ = 0;
  std::mt19937 random_;
};

inline auto all_families() { return testing::ValuesIn(Family::all()); }

inline auto all_tunings() { return testing::Values(Tuning::freezing, Tuning::lora, Tuning::qlora); }

inline std::string tuning_name(const testing::TestParamInfo<Tuning>& info) {
  return std::array{"freezing", "lora", "qlora"}.at(info.index);
}

inline std::string family_name(const testing::TestParamInfo<Family>& info) {
  return info.param.name();
}

}  // namespace braid::test
