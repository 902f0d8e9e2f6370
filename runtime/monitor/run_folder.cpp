#include "runtime/monitor/run_folder.h"

#include <cerrno>

#include "runtime/config/keys.h"
#include "runtime/monitor/run_files.h"
#include "utils/error.h"
#include "utils/files.h"
#include "utils/host.h"

namespace braid {
namespace {

// A job that was killed, or ran out of disk, may have left half a line.
bool ends_within_a_line(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return file.seekg(-1, std::ios::end) && file.get() != '\n';
}

InputError unwritable(const std::filesystem::path& folder, const std::system_error& error) {
  return InputError("output: cannot write in '", folder.string(), "': ", error.code().message(),
                    ". Set output to another folder");
}

bool has_config(const std::filesystem::path& folder, const std::string& text) {
  return exists(folder / kRunConfigName) && read_file(folder / kRunConfigName, "output") == text;
}

RunLock claim(const std::filesystem::path& folder, const std::string& config_text) {
  try {
    create_directories(folder);
    if (exists(folder / kMetricsName) || !exists(folder / kRunConfigName) ||
        has_config(folder, config_text))
      return RunLock(folder);
  } catch (const std::system_error& error) {
    throw unwritable(folder, error);
  }
  throw InputError(
      "output: '", folder.string(), "' has a ", kRunConfigName,
      " that no run wrote, and that this one would replace. Set output to another folder");
}

// For a run that starts again, having saved nothing. Returns what it did, for people.
std::string make_way(const std::filesystem::path& folder, const std::string& config_text) {
  if (has_config(folder, config_text)) {
    return "appending to the earlier run of this config in " + folder.string() +
           ", which saved no checkpoint";
  }
  int number = 1;
  const auto shelf = [&] { return folder / "earlier" / std::to_string(number); };
  while (!create_directories(shelf())) ++number;
  for (const char* name : {kRunConfigName, kTensorBoardName, kTraceName, kMetricsName}) {
    if (exists(folder / name)) rename(folder / name, shelf() / name);
  }
  return "moved the earlier run, which has another config and no checkpoint, to " +
         shelf().string();
}

}  // namespace

RunFolder::RunFolder(const Config& config)
    : folder_(config.output),
      config_text_(json_text(config_json(config), 2) + '\n'),
      lock_(claim(folder_, config_text_)) {}

std::vector<std::string> RunFolder::begin(int64_t first_step, bool continues,
                                          const std::string& monitor_url) {
  std::vector<std::string> notices;
  if (!lock_.is_held())
    notices.emplace_back(
        "this file system has no locks, so nothing keeps a second job out of the run");
  try {
    if (!continues && exists(folder_ / kMetricsName))
      notices.push_back(make_way(folder_, config_text_));
    metrics_.open(folder_ / kMetricsName, std::ios::app);
    append(ends_within_a_line(folder_ / kMetricsName) ? "\n" : "");
    replace_file(folder_ / kRunConfigName, config_text_);
    tensorboard_.emplace(folder_ / kTensorBoardName, first_step);
    std::filesystem::remove(folder_ / kUrlName);
    if (!monitor_url.empty()) replace_file(folder_ / kUrlName, monitor_url + '\n');
  } catch (const std::system_error& error) {
    throw unwritable(folder_, error);
  }
  return notices;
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
  std::filesystem::path path = folder_ / kTraceName;
  replace_file(path, text);
  return path;
}

void RunFolder::append(const std::string& line) {
  if (!(metrics_ << line << std::flush)) {
    throw std::system_error(errno, std::generic_category(),
                            "writing " + (folder_ / kMetricsName).string());
  }
}

}  // namespace braid
