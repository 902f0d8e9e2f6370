#include "runtime/plan/report.h"

#include <cmath>

#include "runtime/config/keys.h"
#include "runtime/config/layout.h"
#include "runtime/plan/predict.h"
#include "utils/report_writer.h"

namespace braid {
namespace {

constexpr double kSecondsInADay = 86400;

Json memory_json(const RankMemory& memory) {
  return {{"weights", in_gib(memory.weights)},     {"gradients", in_gib(memory.gradients)},
          {"optimizer", in_gib(memory.optimizer)}, {"activations", in_gib(memory.activations)},
          {"buffers", in_gib(memory.buffers)},     {"workspace", in_gib(memory.workspace)}};
}

Json stage_json(const StagePrediction& stage) {
  Json sent = Json::object();
  for (size_t axis = 0; axis < stage.sent.all.size(); ++axis) {
    if (stage.sent.all[axis] > 0) sent[name_of(static_cast<Axis>(axis))] = stage.sent.all[axis];
  }
  return {{"peak_gib", in_gib(stage.memory.total())}, {"bytes_sent", sent}};
}

std::string schedule_text(const Json& layout) {
  const Json& parallel = layout.at("parallel");
  if (parallel.at("pipeline") == 1) return "-";
  const auto chunks = parallel.at("chunks").get<int>();
  return parallel.at("schedule").get<std::string>() + (chunks > 1 ? concat(" x", chunks) : "");
}

std::string sharding_text(const Json& layout) {
  if (layout.at("shard_ranks") == 1) return "-";
  return concat(layout.at("shard_weights") == true ? "FSDP" : "ZeRO-1", " over ",
                layout.at("shard_ranks").get<int>());
}

std::string spare_text(const Json& layout) {
  if (!layout.at("fits").get<bool>()) return "does not fit";
  return fixed(std::floor(100 * layout.at("spare").get<double>()), 0) + '%';
}

Json summary_row(const Json& layout) {
  const Json& parallel = layout.at("parallel");
  const Json& days = layout.at("days");
  const bool is_short = days.is_number() && days < 1;
  return {{"tensor", parallel.at("tensor")},
          {"context", parallel.at("context")},
          {"pipeline", parallel.at("pipeline")},
          {"data", layout.at("data")},
          {"expert", parallel.at("expert")},
          {"schedule", schedule_text(layout)},
          {"sharding", sharding_text(layout)},
          {"micro", layout.at("micro_batch")},
          {"recompute", layout.at("recompute")},
          {"GiB", layout.at("peak_gib")},
          {"spare", spare_text(layout)},
          {"tokens/s", layout.at("tokens_per_s")},
          {"MFU", fixed(100 * layout.at("mfu").get<double>(), 1) + '%'},
          {"days", is_short ? Json(duration_text(days.get<double>() * kSecondsInADay)) : days}};
}

Json percent_row(const Json& layout) {
  Json row;
  for (const auto& [category, seconds] : layout.at("time_s").items())
    row[category] = std::lround(100 * seconds.get<double>() / layout.at("step_s").get<double>());
  return row;
}

// A numbered row for each layout.
Json table_of(const Json& layouts, const std::function<Json(const Json&)>& row_of) {
  Json rows = Json::array();
  for (const Json& layout : layouts) {
    Json row{{"#", rows.size() + 1}};
    row.update(row_of(layout));
    rows.push_back(row);
  }
  return rows;
}

}  // namespace

PlanReport::PlanReport(Config config, Hardware hardware, int world, bool as_given, size_t count)
    : config_(std::move(config)), hardware_(std::move(hardware)), world_(world) {
  config_.train.precision = hardware_.resolve(config_.train.precision);
  // With "auto", `braid train` takes the best layout.
  if (as_given && !config_.choice.is_automatic) {
    layouts_ = {{ParallelLayout::of(config_), predict(config_, hardware_, world)}};
  } else {
    layouts_ = best_layouts(config_, hardware_, world, as_given ? 1 : count);
  }
  const Prediction& best = layouts_.front().prediction;
  if (as_given) {
    if (!fits(best, hardware_)) advice_ = advise_another_layout(config_, hardware_, world);
  } else if (!has_headroom(best, hardware_)) {
    advice_ = advise_more_ranks(config_, hardware_, world, best);
  } else {
    advice_ = advise_fewer_ranks(config_, hardware_, world, best);
  }
}

Json PlanReport::json_of(const PlannedLayout& planned) const {
  const Prediction& prediction = planned.prediction;
  Config config = config_;
  planned.layout.apply_to(config);
  const Json keys = config_json(config);
  const double pace = prediction.step_seconds / static_cast<double>(config.largest_batch());
  const double rate = static_cast<double>(config.tokens_per_sample()) / pace;
  const double flops = flops_per_sample(config) / pace / world_;
  const double days =
      static_cast<double>(config.step_batches().samples_between(0, config.train.steps)) * pace /
      kSecondsInADay;
  Json spent;
  for (size_t i = 0; i < kTimeCategoryNames.size(); ++i)
    spent[kTimeCategoryNames.at(i)] = prediction.spent.all.at(i);
  Json stages = Json::array();
  for (const StagePrediction& stage : prediction.stages) stages.push_back(stage_json(stage));
  return {{"parallel", keys.at("parallel")},
          {"data", prediction.topology.data},
          {"micro_batch", config.train.micro_batch},
          {"recompute", keys.at("train").at("recompute")},
          {"distributed", config.optimizer.distributed},
          {"shard_weights", config.optimizer.shard_weights},
          {"shard_group", keys.at("optimizer").at("shard_group")},
          {"shard_ranks", config.optimizer.distributed ? prediction.topology.shard_ranks() : 1},
          {"fits", fits(prediction, hardware_)},
          {"peak_gib", in_gib(prediction.peak_memory().total())},
          {"spare", spare_share(prediction, hardware_)},
          {"tokens_per_s", rate},
          {"tflop_per_s_per_gpu", flops / 1e12},
          {"mfu", flops / 1e12 / hardware_.peak_tflop_per_s},
          {"step_s", prediction.step_seconds},
          {"days", days > 0 ? Json(days) : Json()},
          {"time_s", spent},
          {"memory_gib", memory_json(prediction.peak_memory())},
          {"offloaded_gib", in_gib(prediction.peak_memory().offloaded)},
          {"stages", stages},
          {"overrides", planned.layout.overrides_for(config_)}};
}

std::vector<std::string> PlanReport::notes() const {
  std::vector<std::string> notes;
  const auto add = [&](bool applies, const std::string& text) {
    if (applies) notes.push_back(text);
  };
  add(!advice_.text.empty(), advice_.text);
  add(hardware_.is_gpu && !config_.optimizer.offload && !config_.model.tuning.lora.is_on() &&
          !fits(layouts_.front().prediction, hardware_),
      "optimizer.offload=true would move the optimizer's state to host memory.");
  add(config_.model.experts > 0,
      "Experts are taken to get equal loads; a rank with popular ones needs more time and memory.");
  add(config_.islands.count > 1,
      "Islands are assumed to take local steps; outer syncs are left out.");
  add(config_.train.kernels == KernelChoice::reference,
      "The reference kernels take more time and workspace than this.");
  add(config_.data.isolate_documents.value_or(false),
      "Attention is taken over whole samples; isolated documents make it faster.");
  add(config_.largest_batch() != config_.train.global_batch,
      "This is for train.batch_schedule's largest batch; smaller ones may be less efficient.");
  add(config_.optimizer.offload,
      concat("In layout 1, each rank also offloads ",
             fixed(in_gib(layouts_.front().prediction.peak_memory().offloaded), 1),
             " GiB to host memory."));
  add(config_.train.steps == 0, "With train.steps, this would give the days to finish.");
  return notes;
}

Json PlanReport::json() const {
  Json layouts = Json::array();
  for (const PlannedLayout& layout : layouts_) layouts.push_back(json_of(layout));
  return {{"hardware", hardware_.name},
          {"gpus", world_},
          {"usable_gib", hardware_.usable_gib()},
          {"headroom", hardware_.headroom},
          {"precision", config_json(config_).at("train").at("precision")},
          {"parameters", parameter_count(config_.architecture())},
          {"trained_parameters", trained_parameter_count(config_.architecture())},
          {"layouts", layouts},
          {"gpus_that_would_fit", advice_.ranks ? Json(*advice_.ranks) : Json()},
          {"notes", notes()}};
}

void PlanReport::show(std::ostream& stream) const {
  const Json all = json();
  const Json& layouts = all.at("layouts");
  stream << "Predicted for " << with_commas(all.at("parameters").get<int64_t>())
         << " parameters in " << all.at("precision").get<std::string>() << ", on "
         << with_commas(world_) << " x " << hardware_.name << " with "
         << fixed(hardware_.usable_gib(), 1) << " GiB each for tensors.\nA step has "
         << config_.batch_text(config_.largest_batch()) << ".\n\n";
  ReportWriter report(&stream, /*as_json=*/false);
  report.add("layouts", table_of(layouts, summary_row));
  report.add("percent of a step", table_of(layouts, percent_row));
  report.add("GiB on the fullest rank",
             table_of(layouts, [](const Json& layout) { return layout.at("memory_gib"); }));
  stream << "overrides\n";
  for (size_t i = 0; i < layouts_.size(); ++i)
    stream << "  " << i + 1 << "  " << overrides_text(layouts_[i].layout, config_) << '\n';
  if (!notes().empty()) stream << '\n' << join(notes(), "\n") << '\n';
}

}  // namespace braid
