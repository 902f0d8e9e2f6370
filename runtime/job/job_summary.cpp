#include "runtime/job/job_summary.h"

#include <span>

#include "parallel/pipeline/stage_partition.h"
#include "runtime/config/keys.h"
#include "runtime/config/layout.h"
#include "runtime/model/param_groups.h"
#include "runtime/model/specs.h"

namespace braid {
namespace {

std::string layers_text(std::span<const LayerSpec> run) {
  if (run.empty()) return "nothing";
  return run.size() == 1 ? run.front().name : concat(run.front().name, " to ", run.back().name);
}

std::string stages_text(const Architecture& model, const ParallelConfig& parallel) {
  const std::vector<LayerSpec> layers = layer_specs(model, {});
  const Pipeline pipeline = Pipeline::of(parallel, static_cast<int>(parallel.pipeline));
  const std::vector<int64_t> cuts = partition_layers(layers, pipeline, parallel.partition);
  std::vector<std::string> stages(pipeline.stages);
  for (int part = 0; part < pipeline.virtual_stages(); ++part) {
    stages[part % pipeline.stages] +=
        (part < pipeline.stages ? "" : " + ") +
        layers_text({layers.begin() + cuts[part], layers.begin() + cuts[part + 1]});
  }
  return join(stages, " | ");
}

std::string outer_sync_schedule_text(const IslandsConfig& islands, const std::string& compression) {
  return concat(
      islands.start_step > 0 ? concat("local steps after step ", islands.start_step, ", ") : "",
      "outer sync every ", counted(islands.sync_every, "step"),
      islands.compression != Compression::none ? ", in " + compression : "");
}

// After a comma, or nothing for a dense model.
std::string experts_text(const Routing& routing) {
  if (routing.experts == 0) return "";
  return concat(", ", counted(routing.experts, "expert"), " (", routing.top_k, " for each token)");
}

// After a semicolon, or nothing if the batch stays as it is.
std::string ramp_text(const Config& config) {
  const TrainConfig& train = config.train;
  const int64_t largest = config.largest_batch();
  if (train.batch_schedule.empty()) return "";
  if (largest == train.global_batch) return "; the run ends before train.batch_schedule raises it";
  const auto last = std::ranges::find(train.batch_schedule, largest, &BatchIncrease::global_batch);
  return concat("; rising to ", with_commas(largest), " by step ", with_commas(last->step));
}

// Each after a semicolon.
std::string groups_text(const Architecture& model, const std::vector<ParamGroup>& groups) {
  std::map<std::string, int64_t> sizes;
  for (const Placement& parameter : logical_parameters(model))
    sizes[parameter.name] = product(parameter.shape);
  std::string text;
  for (int number = 1; const ParamGroup& group : resolve_param_groups(model, groups)) {
    int64_t count = 0;
    for (const std::string& name : group.params) count += sizes.at(name);
    text += concat("; group ", number++, " has ", counted(count, "parameter"));
  }
  return text;
}

// Expert parallelism reuses the data ranks, so it is no factor of the world size.
std::string grid_text(Topology topology) {
  return concat(topology.islands > 1 ? concat("islands ", topology.islands, " x ") : "", "tensor ",
                topology.tensor,
                topology.context > 1 ? concat(" x context ", topology.context) : "", " x pipeline ",
                topology.pipeline, " x data ", topology.data,
                topology.expert > 1 ? concat(", experts over ", topology.expert, " ranks") : "");
}

std::vector<std::string> memory_savers(const Config& config, Topology topology) {
  std::vector<std::string> savers;
  if (config.parallel.sequence && topology.tensor > 1) savers.emplace_back("sequence parallelism");
  if (shards_weights(config, topology)) savers.emplace_back("sharded weights");
  if (topology.is_hybrid() && topology.shard_ranks() > 1) {
    savers.push_back(concat("hybrid sharding in ",
                            topology.data_group_size() / topology.shard_ranks(), " groups of ",
                            topology.shard_ranks()));
  }
  if (config.train.recompute == Recompute::selective)
    savers.emplace_back("selective recomputation");
  if (config.train.recompute == Recompute::full) savers.emplace_back("full recomputation");
  if (config.optimizer.moments == MomentDtype::bf16) savers.emplace_back("bf16 moments");
  if (config.optimizer.offload) savers.emplace_back("optimizer offloading");
  return savers;
}

std::string trained_text(const Architecture& model) {
  const int64_t trained = trained_parameter_count(model);
  const double share = static_cast<double>(trained) / static_cast<double>(parameter_count(model));
  const LoraConfig& lora = model.trainability.config().lora;
  return concat(counted(trained, "parameter"), " (", fixed(100 * share, 2), "%)",
                lora.is_on() ? concat(", with LoRA of rank ", lora.rank) : "",
                lora.base == LoraBase::nf4 ? " on NF4" : "");
}

Json job_info(const Config& config, const Json& json, Topology topology,
              const std::string& device) {
  const Architecture model = config.architecture();
  Json info{{"name", config.output},
            {"family", json.at("model").at("family")},
            {"parameters", parameter_count(model)},
            {"trained_parameters", trained_parameter_count(model)},
            {"device", device},
            {"precision", json.at("train").at("precision")},
            {"layout",
             {{"world", topology.world()},
              {"tensor", topology.tensor},
              {"pipeline", topology.pipeline},
              {"data", topology.data},
              {"islands", topology.islands},
              {"context", topology.context},
              {"expert", topology.expert}}}};
  for (int64_t block = 0; block < model.layers; ++block) {
    if (model.has_experts(block)) info["expert_layers"].push_back(block);
  }
  return info;
}

}  // namespace

JobSummary summarize_job(const Config& config, Topology topology, const std::string& device) {
  const Json json = config_json(config);
  JobSummary job{config.output, json, job_info(config, json, topology, device)};
  const auto show = [&](const char* label, std::string text) {
    job.lines.emplace_back(label, std::move(text));
  };
  const auto word = [&](const char* section, const char* key) {
    return json.at(section).at(key).get<std::string>();
  };
  const Architecture model = config.architecture();
  const TrainConfig& train = config.train;
  show("model", concat(word("model", "family"), ", ", counted(config.model.layers, "layer"), ", ",
                       counted(parameter_count(model), "parameter"), experts_text(model.routing)));
  if (!model.trainability.trains_all()) show("trained", trained_text(model));
  if (config.optimizer.name != OptimizerName::adamw || !config.optimizer.groups.empty())
    show("update", word("optimizer", "name") + groups_text(model, config.optimizer.groups));
  if (train.loss.kind == LossKind::dpo)
    show("loss", concat("dpo (", word("train", "dpo_loss_type"), "), beta ", train.loss.dpo.beta));
  show("layout", concat(counted(topology.world(), "rank"), " = ", grid_text(topology), ", on ",
                        device, " in ", word("train", "precision")));
  if (topology.islands > 1)
    show("islands", outer_sync_schedule_text(config.islands, word("islands", "compression")));
  if (topology.pipeline > 1)
    show("stages", stages_text(model, config.parallel) + " (" + word("parallel", "schedule") + ")");
  if (const std::vector<std::string> savers = memory_savers(config, topology); !savers.empty())
    show("memory", join(savers, ", "));
  show("batch", concat(config.batch_text(train.global_batch), ", in micro-batches of ",
                       train.micro_batch, ramp_text(config)));
  return job;
}

}  // namespace braid
