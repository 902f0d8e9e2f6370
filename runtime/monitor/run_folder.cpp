#include "runtime/monitor/run_folder.h"

#include <cerrno>

#include "runtime/config/keys.h"
#include "utils/error.h"
#include "utils/files.h"
#include "utils/host.h"

namespace braid {
namespace {

constexpr const char* kConfigName = "config.json";
constexpr const char* kMetricsName = "metrics.jsonl";
constexpr const char* kUrlName = "monitor.url";
constexpr const char* kTensorBoardName = "tensorboard";
constexpr const char* kTraceName = "trace.json";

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
  for (const char* name : {kTensorBoardName, kTraceName, kMetricsName}) {
    if (std::filesystem::exists(folder / name))
      std::filesystem::rename(folder / name, shelf() / name);
  }
  return "moved the earlier run, whose config differs, to " + shelf().string();
}

}  // namespace

RunFolder::RunFolder(const Config& config, const std::string& monitor_url)
    : metrics_path_(std::filesystem::path(config.output) / kMetricsName) {
  const std::filesystem::path folder = config.output;
  const std::string config_text = json_text(config_json(config), 2) + '\n';
  try {
    std::filesystem::create_directories(folder);
    notice_ = make_way(folder, config_text);
    metrics_.open(metrics_path_, std::ios::app);
    append(ends_within_a_line(metrics_path_) ? "\n" : "");
    replace_file(folder / kConfigName, config_text);
    tensorboard_.emplace(folder / kTensorBoardName, /*first_step=*/1);
    std::filesystem::remove(folder / kUrlName);
    if (!monitor_url.empty()) replace_file(folder / kUrlName, monitor_url + '\n');
  } catch (const std::system_error& error) {
    throw InputError("output: cannot write in '", config.output, "': ", error.code().message(),
                     ". Set output to another folder");
  }
}

Json RunFolder::record(std::string_view event, int64_t step, const Json& fields) {
  Json record{{"event", event}, {"step", step}};
  record.update(fields);
  record["time"] = unix_time();
  // Numbers keep all their digits. One that is not finite becomes null, as JSON has no other way.
  append(json_text(record) + '\n');
  if (tensorboard_ && (event == "step" || event == "eval")) {
    tensorboard_->add(step, event == "eval" ? "eval/" : "", fields);
  }
  return record;
}

std::filesystem::path RunFolder::write_trace(const std::string& text) const {
  std::filesystem::path path = metrics_path_.parent_path() / kTraceName;
  replace_file(path, text);
  return path;
}

void RunFolder::append(const std::string& line) {
  if (!(metrics_ << line << std::flush)) {
    throw std::system_error(errno, std::generic_category(), "writing " + metrics_path_.string());
  }
}

}  // namespace braid
