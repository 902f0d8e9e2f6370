#include "runtime/monitor/run_folder.h"

#include <cerrno>
#include <chrono>
#include <cmath>

#include "runtime/config/keys.h"
#include "utils/error.h"
#include "utils/files.h"

namespace braid {
namespace {

constexpr const char* kConfigName = "config.json";
constexpr const char* kMetricsName = "metrics.jsonl";

// Numbers keep all their digits. One that is not finite becomes null, as JSON has no other way.
std::string event_line(std::string_view event, int64_t step, const Json& fields) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  Json record{{"event", event}, {"step", step}};
  record.update(fields);
  record["time"] = now.count();
  return json_text(record) + '\n';
}

// A job that was killed, or ran out of disk, may have left half a line.
bool ends_within_a_line(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return file.seekg(-1, std::ios::end) && file.get() != '\n';
}

// Returns what it did, for people.
std::string make_way(const std::filesystem::path& folder, const std::string& config_text) {
  const bool has_config = std::filesystem::exists(folder / kConfigName);
  const bool same = has_config && read_file(folder / kConfigName, "output") == config_text;
  if (!std::filesystem::exists(folder / kMetricsName)) {
    if (same || !has_config) return "";
    throw InputError(
        "output: '", folder.string(), "' has a ", kConfigName,
        " that no run wrote, and that this one would replace. Set output to another folder");
  }
  if (same) return "appending to the earlier run of this config in " + folder.string();
  int number = 1;
  const auto shelf = [&] { return folder / "earlier" / std::to_string(number); };
  while (!std::filesystem::create_directories(shelf())) ++number;
  // Copied, since it may be the very config that other ranks are still opening.
  if (has_config) std::filesystem::copy_file(folder / kConfigName, shelf() / kConfigName);
  std::filesystem::rename(folder / kMetricsName, shelf() / kMetricsName);
  return "moved the earlier run, whose config differs, to " + shelf().string();
}

}  // namespace

RunFolder::RunFolder(const Config& config)
    : metrics_path_(std::filesystem::path(config.output) / kMetricsName) {
  const std::filesystem::path folder = config.output;
  const std::string config_text = json_text(config_json(config), 2) + '\n';
  try {
    std::filesystem::create_directories(folder);
    notice_ = make_way(folder, config_text);
    metrics_.open(metrics_path_, std::ios::app);
    append(ends_within_a_line(metrics_path_) ? "\n" : "");
    replace_file(folder / kConfigName, config_text);
  } catch (const std::system_error& error) {
    throw InputError("output: cannot write in '", config.output, "': ", error.code().message(),
                     ". Set output to another folder");
  }
}

void RunFolder::record_step(const StepRecord& record) {
  Json fields{{"loss", record.loss},
              {"grad_norm", record.grad_norm},
              {"lr", record.lr},
              {"tokens_seen", record.tokens_seen},
              {"tokens_per_s", record.tokens_per_s},
              {"step_s", record.seconds}};
  if (record.param_norm) fields["param_norm"] = *record.param_norm;
  if (record.mfu) fields["mfu"] = *record.mfu;
  if (record.peak_gib) fields["peak_gib"] = *record.peak_gib;
  append(event_line("step", record.step, fields));
  if (!record.applied) {
    const char* reason = std::isfinite(record.loss) ? "non-finite gradient" : "non-finite loss";
    append(event_line("skipped", record.step, {{"reason", reason}}));
  }
}

void RunFolder::record_eval(const EvalRecord& record) {
  append(event_line(
      "eval", record.step,
      {{"loss", record.loss}, {"perplexity", std::exp(record.loss)}, {"tokens", record.tokens}}));
}

void RunFolder::record_end(int64_t step, std::string_view reason) {
  append(event_line("end", step, {{"reason", reason}}));
}

void RunFolder::append(const std::string& line) {
  if (!(metrics_ << line << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "writing " + metrics_path_.string());
  }
}

}  // namespace braid
