#include "runtime/monitor/prometheus.h"

#include <array>
#include <cmath>

#include "utils/text.h"

namespace braid {
namespace {

struct Metric {
  const char* field;  // in the source JSON
  std::string_view name;
  const char* help;
  double scale = 1;
};

constexpr std::array<Metric, 27> kJobMetrics{{
    {"step", "step", "The last step done."},
    {"steps", "steps", "The steps of the whole run."},
    {"loss", "loss", "The last step's loss."},
    {"eval_loss", "eval_loss", "The last validation loss."},
    {"rewards/margins", "reward_margin", "DPO: the last step's mean margin."},
    {"rewards/accuracies", "reward_accuracy_ratio", "DPO: its pairs whose margin is positive."},
    {"eval_rewards/accuracies", "eval_reward_accuracy_ratio", "DPO: the same, in validation."},
    {"checkpoint_step", "checkpoint_step", "The step of the last checkpoint."},
    {"unsaved_steps", "unsaved_steps", "The steps that no checkpoint on disk has."},
    {"grad_norm", "grad_norm", "The last step's gradient norm, before clipping."},
    {"balance_loss", "balance_loss", "The routers' balance loss at the last logged step."},
    {"expert_load", "expert_load_ratio", "The busiest expert's tokens over an even share."},
    {"lr", "learning_rate", "The last step's learning rate."},
    {"tokens_seen", "tokens_total", "Tokens trained on."},
    {"tokens_per_s", "tokens_per_second", "The last step's throughput."},
    {"step_s", "step_seconds", "How long the last step took."},
    {"since_step_s", "since_step_seconds", "How long ago the last step ended."},
    {"left_s", "remaining_seconds", "The time left at the recent pace."},
    {"skipped_steps", "skipped_steps_total", "Steps whose loss or gradient was not finite."},
    {"mfu", "mfu_ratio", "Model FLOPs over the GPUs' peak."},
    {"peak_gib", "peak_memory_bytes", "The most GPU memory that rank 0's tensors took.", 0x1p30},
    {"hash_checked_step", "hash_checked_step", "The last step at which all copies agreed."},
    {"meeting_step", "meeting_step", "The step of the last outer sync."},
    {"meeting_s", "meeting_seconds", "How long the last outer sync took."},
    {"meeting_bytes", "meeting_bytes", "The bytes sent in the last outer sync."},
    {"detector_enabled", "straggler_detector_enabled", "1 while the straggler detector is on."},
    {"job_slowdown", "job_slowdown_ratio", "A slow job's step time over its own past's."},
}};

constexpr std::array<Metric, 8> kRankMetrics{{
    {"straggler", "rank_straggler", "1 while the rank is named a straggler."},
    {"slowdown", "rank_slowdown_ratio", "The rank's time over what is expected of it."},
    {"compute_ms", "rank_compute_seconds", "Compute in a step, without waits.", 1e-3},
    {"data_ms", "rank_loading_seconds", "Loading in a step.", 1e-3},
    {"temperature_c", "gpu_temperature_celsius", "The GPU's temperature."},
    {"power_w", "gpu_power_watts", "The GPU's power draw."},
    {"utilization_percent", "gpu_utilization_ratio", "The share of time that a kernel ran.", 1e-2},
    {"clock_mhz", "gpu_clock_hertz", "The GPU's SM clock.", 1e6},
}};

struct Labelled {
  Json fields;
  std::string labels;
};

std::string label(const char* name, const Json& value) {
  std::string text = concat(name, "=\"");
  // A round trip through JSON makes it valid UTF-8.
  for (const char letter : Json::parse(json_text(value)).get<std::string>()) {
    if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
    text += letter == '\n' ? 'n' : letter;
  }
  return text + '"';
}

std::string number_text(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "+Inf" : "-Inf";
  return json_text(value);
}

std::string family_text(const Metric& metric, std::span<const Labelled> sources) {
  const std::string name = concat("braid_", metric.name);
  std::string samples;
  for (const Labelled& source : sources) {
    const auto value = source.fields.find(metric.field);
    if (value == source.fields.end() || !value->is_number()) continue;
    samples += name + source.labels + ' ' + number_text(value->get<double>() * metric.scale) + '\n';
  }
  if (samples.empty()) return "";
  return concat("# HELP ", name, ' ', metric.help, "\n# TYPE ", name,
                name.ends_with("_total") ? " counter\n" : " gauge\n", samples);
}

}  // namespace

std::string prometheus_text(const Json& status, const StragglerBoard::View& stragglers) {
  const Labelled info{{{"one", 1}}, concat('{', label("name", status.at("name")), '}')};
  std::string text = family_text({"one", "run_info", "The run's name."}, {&info, 1});

  Labelled job{status, ""};
  job.fields["detector_enabled"] = stragglers.enabled ? 1 : 0;
  if (const auto& slow = stragglers.verdict->job) job.fields["job_slowdown"] = slow->slowdown;
  for (const Metric& metric : kJobMetrics) text += family_text(metric, {&job, 1});

  std::vector<Labelled> sets;
  const Json losses = status.value("eval_losses", Json::object());
  for (const auto& [name, loss] : losses.items()) {
    sets.push_back({{{"loss", loss}}, concat('{', label("set", name), '}')});
  }
  text += family_text({"loss", "eval_set_loss", "A validation set's last loss."}, sets);

  std::vector<Labelled> ranks;
  for (int rank = 0; rank < std::ssize(stragglers.verdict->ranks); ++rank) {
    Json fields = rank_json(*stragglers.roster, *stragglers.verdict, rank);
    fields["straggler"] = fields.at("cause").is_null() ? 0 : 1;
    const std::string labels =
        concat("{rank=\"", rank, "\",", label("host", fields.at("host")), '}');
    ranks.push_back({std::move(fields), labels});
  }
  for (const Metric& metric : kRankMetrics) text += family_text(metric, ranks);
  return text;
}

}  // namespace braid
