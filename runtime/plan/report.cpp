#include "runtime/plan/report.h"

#include <bit>
#include <cmath>
#include <iomanip>

#include "runtime/config/keys.h"
#include "runtime/plan/predict.h"
#include "runtime/sheet.h"

namespace braid {
namespace {

constexpr double kSecondsInADay = 86400;

double in_gib(int64_t bytes) { return static_cast<double>(bytes) / kGiB; }

std::string gib_text(double gib) {
  return (gib < 100 ? concat(std::setprecision(3), gib) : with_commas(std::llround(gib))) + " GiB";
}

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
  if (parallel.at("pipeline") == 1) return layout.at("shard_weights") == true ? "sharded" : "-";
  const auto chunks = parallel.at("chunks").get<int>();
  return parallel.at("schedule").get<std::string>() + (chunks > 1 ? concat(" x", chunks) : "");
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
          {"micro", layout.at("micro_batch")},
          {"recompute", layout.at("recompute")},
          {"GiB", layout.at("peak_gib")},
          {"fits", layout.at("fits").get<bool>() ? "yes" : "no"},
          {"tokens/s", layout.at("tokens_per_s")},
          {"MFU", fixed(100 * layout.at("mfu").get<double>(), 1) + '%'},
          {"days", is_short ? Json(duration_text(days.get<double>() * kSecondsInADay)) : days}};
}

Json percent_row(const Json& layout) {
  Json row;
  for (const auto& [expense, seconds] : layout.at("time_s").items())
    row[expense] = std::lround(100 * seconds.get<double>() / layout.at("step_s").get<double>());
  return row;
}

// A row for each layout, with its number in front.
Json table_of(const Json& layouts, const std::function<Json(const Json&)>& row_of) {
  Json rows = Json::array();
  for (const Json& layout : layouts) {
    Json row{{"#", rows.size() + 1}};
    row.update(row_of(layout));
    rows.push_back(row);
  }
  return rows;
}

// What to do instead of a layout that does not fit.
struct WayOut {
  std::string text;
  std::optional<int> ranks;  // if it takes more
};

WayOut more_ranks(const Config& config, const Hardware& hardware, int world) {
  const std::optional<int> ranks = ranks_that_would_fit(config, hardware, world);
  const char* const unit = hardware.is_gpu ? "GPU" : "rank";
  const std::string start = concat("No layout fits on ", counted(world, unit));
  if (ranks) return {concat(start, "; one would on ", with_commas(*ranks), '.'), ranks};
  return {start + (Arrangement::has_pins(config)
                       ? ", nor on more, with the keys that are pinned. Pin fewer."
                       : ", nor on any number that can share train.global_batch.")};
}

WayOut another_layout(Config config, const Hardware& hardware, int world) {
  config.choice.pinned.clear();
  const Planned best = best_layouts(config, hardware, world, 1).front();
  if (!fits(best.prediction, hardware)) return more_ranks(config, hardware, world);
  return {concat("This would fit, in ", gib_text(in_gib(best.prediction.fullest().total())), ": ",
                 overrides_text(best.arrangement, config))};
}

// A number of ranks that divides badly can be slower than a smaller one.
std::vector<std::string> fewer_are_faster(const Config& config, const Hardware& hardware, int world,
                                          const Prediction& best) {
  if (std::has_single_bit(static_cast<unsigned>(world))) return {};
  const std::optional<int> fewer = round_count_below(config, world);
  if (!fewer) return {};
  const Prediction theirs = best_layouts(config, hardware, *fewer, 1).front().prediction;
  if (!fits(theirs, hardware) || theirs.step_seconds >= best.step_seconds) return {};
  return {concat("With --gpus ", *fewer, " it would be ",
                 fixed(best.step_seconds / theirs.step_seconds, 2), " times as fast.")};
}

}  // namespace

PlanReport::PlanReport(Config config, Hardware hardware, int world, bool as_given, size_t count)
    : config_(std::move(config)), hardware_(std::move(hardware)), world_(world) {
  config_.train.precision = hardware_.resolve(config_.train.precision);
  // What `braid train` does with "auto" is to take the best.
  if (as_given && !config_.choice.is_automatic) {
    layouts_ = {{Arrangement::of(config_), predict(config_, hardware_, world)}};
  } else {
    layouts_ = best_layouts(config_, hardware_, world, as_given ? 1 : count);
  }
  if (const Prediction& best = layouts_.front().prediction; fits(best, hardware_)) {
    if (!as_given) advice_ = fewer_are_faster(config_, hardware_, world, best);
    return;
  }
  const WayOut way =
      as_given ? another_layout(config_, hardware_, world) : more_ranks(config_, hardware_, world);
  advice_ = {way.text};
  ranks_that_would_fit_ = way.ranks;
}

Json PlanReport::json_of(const Planned& layout) const {
  const Prediction& prediction = layout.prediction;
  Config config = config_;
  layout.arrangement.apply_to(config);
  const Json keys = config_json(config);
  const double rate = static_cast<double>(config.train.global_batch * config.data.sequence_length) /
                      prediction.step_seconds;
  const double flops = flops_per_token(layer_specs(config.architecture(), {})) * rate / world_;
  const double days =
      static_cast<double>(config.train.steps) * prediction.step_seconds / kSecondsInADay;
  Json spent;
  for (size_t i = 0; i < kExpenseNames.size(); ++i)
    spent[kExpenseNames.at(i)] = prediction.spent.all.at(i);
  Json stages = Json::array();
  for (const StagePrediction& stage : prediction.stages) stages.push_back(stage_json(stage));
  return {{"parallel", keys.at("parallel")},
          {"data", prediction.topology.data},
          {"micro_batch", config.train.micro_batch},
          {"recompute", keys.at("train").at("recompute")},
          {"distributed", config.optimizer.distributed},
          {"shard_weights", config.optimizer.shard_weights},
          {"fits", fits(prediction, hardware_)},
          {"peak_gib", in_gib(prediction.fullest().total())},
          {"tokens_per_s", rate},
          {"tflop_per_s_per_gpu", flops / 1e12},
          {"mfu", flops / 1e12 / hardware_.peak_tflop_per_s},
          {"step_s", prediction.step_seconds},
          {"days", days > 0 ? Json(days) : Json()},
          {"time_s", spent},
          {"memory_gib", memory_json(prediction.fullest())},
          {"stages", stages},
          {"overrides", layout.arrangement.overrides_for(config_)}};
}

std::vector<std::string> PlanReport::notes() const {
  std::vector<std::string> notes = advice_;
  const auto add = [&](bool applies, const char* text) {
    if (applies) notes.emplace_back(text);
  };
  add(config_.model.experts > 0,
      "Experts are taken to get equal loads; a rank with popular ones needs more time and memory.");
  add(config_.islands.count > 1, "The islands are taken to be apart, and their meetings left out.");
  add(config_.train.kernels == KernelChoice::reference,
      "The reference kernels take more time and workspace than this.");
  add(config_.data.isolate_documents.value_or(false),
      "Attention is taken over whole samples; isolated documents make it faster.");
  add(config_.train.steps == 0, "With train.steps, this would give the days to finish.");
  return notes;
}

Json PlanReport::json() const {
  Json layouts = Json::array();
  for (const Planned& layout : layouts_) layouts.push_back(json_of(layout));
  return {{"hardware", hardware_.name},
          {"gpus", world_},
          {"usable_gib", hardware_.usable_gib()},
          {"precision", config_json(config_).at("train").at("precision")},
          {"parameters", parameter_count(config_.architecture())},
          {"layouts", layouts},
          {"gpus_that_would_fit", ranks_that_would_fit_ ? Json(*ranks_that_would_fit_) : Json()},
          {"notes", notes()}};
}

void PlanReport::show(std::ostream& stream) const {
  const Json all = json();
  const Json& layouts = all.at("layouts");
  stream << "Predicted for " << with_commas(all.at("parameters").get<int64_t>())
         << " parameters in " << all.at("precision").get<std::string>() << ", on "
         << with_commas(world_) << " x " << hardware_.name << " with "
         << fixed(hardware_.usable_gib(), 1) << " GiB each for tensors.\nA step has "
         << counted(config_.train.global_batch, "sample") << " of "
         << with_commas(config_.data.sequence_length) << " tokens.\n\n";
  Sheet sheet(&stream, /*as_json=*/false);
  sheet.add("layouts", table_of(layouts, summary_row));
  sheet.add("percent of a step", table_of(layouts, percent_row));
  sheet.add("GiB on the fullest rank",
            table_of(layouts, [](const Json& layout) { return layout.at("memory_gib"); }));
  stream << "overrides\n";
  for (size_t i = 0; i < layouts_.size(); ++i)
    stream << "  " << i + 1 << "  " << overrides_text(layouts_[i].arrangement, config_) << '\n';
  if (!notes().empty()) stream << '\n' << join(notes(), "\n") << '\n';
}

std::optional<std::string> misfit_warning(Config config, const Hardware& hardware, int world) {
  const Prediction prediction = predict(config, hardware, world);
  if (fits(prediction, hardware)) return {};
  return concat("this layout is predicted to need ", gib_text(in_gib(prediction.fullest().total())),
                " on its fullest rank, which has ", gib_text(hardware.usable_gib()),
                " for tensors. ", another_layout(std::move(config), hardware, world).text);
}

std::string overrides_text(const Arrangement& arrangement, const Config& config) {
  std::vector<std::string> words = arrangement.overrides_for(config);
  std::ranges::transform(words, words.begin(), shell_word);
  return join(words, " ");
}

}  // namespace braid
