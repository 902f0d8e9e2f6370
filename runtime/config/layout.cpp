#include "runtime/config/layout.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "runtime/model/specs.h"
#include "utils/integers.h"

namespace braid {
namespace {

constexpr size_t kSuggestions = 3;

// Per data rank and step. The loader holds several steps' tokens, and 5 kB per micro-batch.
constexpr int64_t kMaxMicroBatches = 1 << 17;
constexpr int64_t kMaxTokens = 1 << 27;

struct Layout {
  int64_t world;
  int64_t tensor;
  int64_t pipeline;
  int64_t micro_batch;
  int64_t global_batch;
  int64_t islands;
  int64_t context = 1;
  int64_t expert = 1;
  int64_t shard_group = 0;    // 0: all
  int64_t later_batches = 0;  // the greatest common divisor of train.batch_schedule's

  // What the data ranks and the micro-batch must divide.
  int64_t batch_divisor() const { return std::gcd(global_batch, later_batches); }

  int64_t replica_ranks() const { return tensor * context * pipeline; }

  // The data-parallel size, over all islands.
  int64_t data() const { return world / replica_ranks(); }

  // The ranks with the same weights, in one island.
  int64_t data_group() const { return context * (data() / islands); }
  bool fits_shard_groups() const {
    return shard_group == 0 || shard_group >= data_group() || data_group() % shard_group == 0;
  }
};

std::optional<std::string> tensor_parallel_error(const Config& config, const Layout& layout) {
  const Architecture model = config.architecture();
  const int64_t tokens = layout.micro_batch * model.sequence_length / layout.context;
  const auto not_a_multiple = [&](const auto&... what) {
    return concat(what..., " is not a multiple of parallel.tensor (", layout.tensor, ")");
  };
  const int64_t linear_heads = model.linear_layers.empty() ? 0 : model.deltanet.heads.keys;
  for (const auto& [key, size] : {std::pair{"model.heads", model.heads},
                                  {"model.ffn", model.ffn},
                                  {"model.dense_ffn", model.dense_ffn},
                                  {"model.shared_ffn", model.shared_ffn},
                                  {"model.linear_key_heads", linear_heads}}) {
    if (size % layout.tensor != 0) return not_a_multiple(key, " (", size, ")");
  }
  if (model.kv_heads % layout.tensor != 0 && layout.tensor % model.kv_heads != 0)
    return not_a_multiple("model.kv_heads (", model.kv_heads, ")") + ", nor a divisor of it";
  if (model.kv_heads * model.head_dim % layout.tensor != 0) {
    return not_a_multiple("model.kv_heads (", model.kv_heads, ") x model.head_dim (",
                          model.head_dim, ")");
  }
  if (config.parallel.sequence && tokens % layout.tensor != 0) {
    return not_a_multiple(
               "parallel.sequence splits a micro-batch's tokens, and train.micro_batch (",
               layout.micro_batch, ") x data.sequence_length (", model.sequence_length, ")",
               layout.context > 1 ? concat(" / parallel.context (", layout.context, ")") : "") +
           ". Change one of them, or set parallel.sequence=false";
  }
  return {};
}

std::optional<std::string> fp8_layout_error(const Config& config, const Layout& layout) {
  if (config.train.precision != Precision::fp8) return {};
  const Architecture model = config.architecture();
  if (const int64_t held = model.sequence_length / layout.context; held % kFp8Multiple != 0) {
    return concat("train.precision fp8 needs multiples of ", kFp8Multiple,
                  ", and parallel.context (", layout.context, ") cuts data.sequence_length (",
                  model.sequence_length, ") to ", held);
  }
  const int64_t tensor = layout.tensor;
  for (const auto& [what, size] : model.split_widths()) {
    if (size / tensor % kFp8Multiple == 0) continue;
    return concat("train.precision fp8 needs multiples of ", kFp8Multiple,
                  ", and parallel.tensor (", tensor, ") cuts ", what, " (", size, ") to ",
                  size / tensor);
  }
  return {};
}

std::optional<std::string> grid_error(const Layout& layout) {
  if (const int64_t least = layout.islands * layout.replica_ranks(); layout.world % least != 0) {
    return concat(layout.islands > 1 ? concat("islands.count (", layout.islands, ") x ") : "",
                  "parallel.tensor (", layout.tensor, ") x ",
                  layout.context > 1 ? concat("parallel.context (", layout.context, ") x ") : "",
                  "parallel.pipeline (", layout.pipeline, ") needs a multiple of ", least,
                  " ranks");
  }
  const auto not_a_multiple = [&](const auto&... what) {
    return concat(what..., counted(layout.data() / layout.islands, "data rank"),
                  layout.context > 1 ? concat(" x parallel.context (", layout.context, ")") : "",
                  ", which is not a multiple of it");
  };
  if (layout.data_group() % layout.expert != 0)
    return not_a_multiple("parallel.expert (", layout.expert, ") shards the experts over ");
  if (layout.fits_shard_groups()) return {};
  return not_a_multiple("optimizer.shard_group (", layout.shard_group, ") cuts groups out of ");
}

std::optional<std::string> batch_size_error(const Config& config, const Layout& layout,
                                            const char* key, int64_t batch) {
  const std::string ranks =
      concat(counted(layout.data() / layout.islands, "data rank"),
             layout.islands > 1 ? concat(" x islands.count (", layout.islands, ")") : "");
  if (batch % (layout.data() * layout.micro_batch) != 0) {
    return concat(key, " (", batch, ") is not a multiple of train.micro_batch (",
                  layout.micro_batch, ") x ", ranks);
  }
  const int64_t samples = batch / layout.data();
  for (const auto& [count, most, unit] :
       {std::tuple{samples * config.tokens_per_sample(), kMaxTokens, " tokens"},
        {samples / layout.micro_batch, kMaxMicroBatches, " micro-batches"}}) {
    if (count <= most) continue;
    return concat(key, " (", batch, ") counts samples, and not tokens. On ", ranks, " it makes ",
                  with_commas(count), unit, " for each in a step, and the most is ",
                  with_commas(most));
  }
  return {};
}

std::optional<std::string> layout_error(const Config& config, const Layout& layout) {
  if (std::optional<std::string> reason = grid_error(layout)) return reason;
  if (std::optional<std::string> reason = tensor_parallel_error(config, layout)) return reason;
  if (std::optional<std::string> reason = fp8_layout_error(config, layout)) return reason;
  // The head can be a stage by itself. So can the embedding, unless the partition is uniform.
  const bool is_uniform = config.parallel.partition == Partition(StagePartition::uniform);
  const int64_t most_stages = config.model.layers + (is_uniform ? 1 : 2);
  if (layout.pipeline > most_stages) {
    return concat("model.layers (", config.model.layers, ") fills at most ", most_stages,
                  " stages, and parallel.pipeline is ", layout.pipeline);
  }
  std::optional<std::string> reason =
      batch_size_error(config, layout, "train.global_batch", layout.global_batch);
  for (const BatchIncrease& increase : config.train.batch_schedule) {
    if (!reason)
      reason =
          batch_size_error(config, layout, "train.batch_schedule's batch", increase.global_batch);
  }
  return reason;
}

double layout_distance(const Layout& a, const Layout& b) {
  const auto ratio = [](int64_t x, int64_t y) {
    return std::abs(std::log2(static_cast<double>(x) / static_cast<double>(y)));
  };
  return ratio(a.world, b.world) + ratio(a.tensor, b.tensor) + ratio(a.pipeline, b.pipeline) +
         ratio(a.context, b.context) + ratio(a.expert, b.expert) +
         ratio(a.micro_batch, b.micro_batch) / 2;
}

std::vector<Layout> nearest_that_work(const Config& config, const Layout& asked,
                                      std::vector<Layout> candidates, size_t most) {
  std::erase_if(candidates,
                [&](const Layout& layout) { return layout_error(config, layout).has_value(); });
  std::ranges::sort(candidates, {}, [&](const Layout& layout) {
    return std::tuple(layout_distance(layout, asked), layout.world, layout.tensor, layout.pipeline,
                      layout.context);
  });
  candidates.resize(std::min(candidates.size(), most));
  return candidates;
}

// Takes the largest micro-batch that divides the batch, up to the requested one, which fits memory.
Layout with_fitting_micro_batch(Layout layout) {
  const int64_t per_replica = std::max<int64_t>(layout.batch_divisor() / layout.data(), 1);
  const std::vector<int64_t> sizes = divisors(per_replica);
  layout.micro_batch = *std::prev(std::ranges::upper_bound(sizes, layout.micro_batch));
  return layout;
}

// Takes the smallest shard group that divides the ranks, from the requested one, which fits memory.
Layout with_fitting_shard_group(Layout layout, int64_t asked) {
  layout.shard_group = asked;
  if (layout.fits_shard_groups()) return layout;
  const std::vector<int64_t> sizes = divisors(layout.data_group());
  layout.shard_group = *std::ranges::lower_bound(sizes, asked);
  return layout;
}

// Islands are physical sites, so their count drops only if it cannot divide the ranks or batch.
std::vector<Layout> on_the_same_ranks(const Layout& asked) {
  const int64_t islands = std::gcd(asked.islands, std::gcd(asked.world, asked.batch_divisor()));
  std::vector<Layout> layouts;
  for (const int64_t tensor : divisors(asked.world)) {
    for (const int64_t pipeline : divisors(asked.world / tensor)) {
      const int64_t rest = asked.world / (tensor * pipeline);
      for (const int64_t context : divisors(std::gcd(asked.context, rest))) {
        const int64_t expert = std::gcd(asked.expert, std::max<int64_t>(rest / islands, 1));
        layouts.push_back(with_fitting_micro_batch({asked.world, tensor, pipeline,
                                                    asked.micro_batch, asked.global_batch, islands,
                                                    context, expert, 0, asked.later_batches}));
      }
    }
  }
  return layouts;
}

// The same model parallelism on other world sizes or, as a last resort, none.
std::vector<Layout> on_other_ranks(const Layout& asked, bool last_resort) {
  std::vector<Layout> layouts;
  for (const int64_t data : divisors(asked.batch_divisor())) {
    Layout layout = asked;
    layout.world = data * asked.replica_ranks();
    if (layout.world != asked.world) layouts.push_back(with_fitting_micro_batch(layout));
    if (last_resort) {
      layouts.push_back(with_fitting_micro_batch({data, 1, 1, asked.micro_batch, asked.global_batch,
                                                  std::gcd(asked.islands, asked.batch_divisor()), 1,
                                                  1, 0, asked.later_batches}));
    }
  }
  return layouts;
}

std::string suggestion(const Config& config, const Layout& layout, const Layout& asked) {
  const bool counts_blocks = std::holds_alternative<BlockCounts>(config.parallel.partition);
  const bool drops_shares =
      config.islands.shares && layout.islands > 1 && layout.islands != asked.islands;
  const auto if_changed = [](const char* key, int64_t value, int64_t before) {
    return value != before ? concat(' ', key, '=', value) : "";
  };
  return concat(
      "\n  parallel.tensor=", layout.tensor, " parallel.pipeline=", layout.pipeline,
      asked.context > 1 ? concat(" parallel.context=", layout.context) : "",
      asked.expert > 1 ? concat(" parallel.expert=", layout.expert) : "",
      counts_blocks && layout.pipeline != asked.pipeline ? " parallel.partition=balanced" : "",
      if_changed("optimizer.shard_group", layout.shard_group, asked.shard_group),
      if_changed("train.micro_batch", layout.micro_batch, asked.micro_batch),
      if_changed("train.global_batch", layout.global_batch, asked.global_batch),
      if_changed("islands.count", layout.islands, asked.islands),
      drops_shares ? " islands.shares=null" : "",
      layout.world != asked.world ? concat("  (on ", counted(layout.world, "rank"), ")") : "");
}

std::string suggestions(const Config& config, const Layout& asked) {
  std::string text;
  const auto add = [&](std::vector<Layout> candidates, size_t most) {
    for (Layout& layout : candidates) layout = with_fitting_shard_group(layout, asked.shard_group);
    for (const Layout& layout : nearest_that_work(config, asked, std::move(candidates), most))
      text += suggestion(config, layout, asked);
  };
  add(on_the_same_ranks(asked), kSuggestions);
  Layout larger_batch = asked;
  larger_batch.global_batch =
      round_up(asked.global_batch, std::max<int64_t>(asked.data(), 1) * asked.micro_batch);
  if (larger_batch.global_batch != asked.global_batch) add({larger_batch}, 1);
  Layout one_by_one = asked;
  one_by_one.micro_batch = 1;
  if (layout_error(config, one_by_one)) add(on_other_ranks(asked, text.empty()), 1);
  return text;
}

Layout asked_by(const Config& config, int world) {
  return {world,
          config.parallel.tensor,
          config.parallel.pipeline,
          config.train.micro_batch,
          config.train.global_batch,
          config.islands.count,
          config.parallel.context,
          config.parallel.expert,
          config.optimizer.shard_group.value_or(0),
          BatchSchedule(0, config.train.batch_schedule).gcd()};
}

}  // namespace

Topology choose_topology(const Config& config, int world) {
  const Layout asked = asked_by(config, world);
  if (const std::optional<std::string> reason = layout_error(config, asked)) {
    throw MisfitError("this layout cannot run on ", counted(world, "rank"), ": ", *reason,
                      ". The nearest that work:", suggestions(config, asked));
  }
  return topology_of(config.parallel, config.islands.count, world, config.optimizer.shard_group);
}

bool runs_on(const Config& config, int world) {
  return !layout_error(config, asked_by(config, world));
}

Topology topology_of(const ParallelConfig& parallel, int64_t islands, int world,
                     std::optional<int64_t> shard_group) {
  const int64_t data = world / (islands * parallel.tensor * parallel.context * parallel.pipeline);
  return {static_cast<int>(parallel.tensor),
          static_cast<int>(parallel.pipeline),
          static_cast<int>(data),
          static_cast<int>(islands),
          static_cast<int>(parallel.context),
          static_cast<int>(parallel.expert),
          static_cast<int>(shard_group.value_or(0))};
}

bool shards_weights(const Config& config, Topology topology) {
  return config.optimizer.shard_weights && topology.shard_ranks() > 1;
}

double flops_per_sample(const Config& config) {
  return flops_per_token(layer_specs(config.architecture(), {})) *
         static_cast<double>(config.tokens_per_sample());
}

}  // namespace braid
