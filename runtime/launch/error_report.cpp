#include "runtime/launch/error_report.h"

#include <fstream>
#include <iostream>
#include <thread>

#include "runtime/config/json_text.h"
#include "runtime/launch/environment.h"
#include "utils/error.h"
#include "utils/host.h"

namespace braid {
namespace {

constexpr std::chrono::seconds kTimeForRankZero{3};

bool write_error_report(const std::string& message) {
  const std::optional<std::string> path = environment_variable("TORCHELASTIC_ERROR_FILE");
  if (!path) return false;
  const std::chrono::nanoseconds now = std::chrono::system_clock::now().time_since_epoch();
  const Json extra{{"py_callstack", ""},
                   {"timestamp", std::to_string(now / std::chrono::seconds(1))},
                   {"nanoseconds", now.count()}};
  std::ofstream file(*path);
  file << json_text({{"message", {{"message", message}, {"extraInfo", extra}}}}) << std::flush;
  return file.good();
}

}  // namespace

std::optional<ErrorReport> read_error_report(const std::filesystem::path& file) {
  try {
    const Json report = Json::parse(std::ifstream(file)).at("message");
    return ErrorReport{
        report.at("message").get<std::string>(),
        std::chrono::nanoseconds(report.at("extraInfo").at("nanoseconds").get<int64_t>())};
  } catch (const Json::exception&) {
    return {};
  }
}

void exit_with_error(const std::string& message, int status) {
  std::cout.flush();
  const bool written = write_error_report(message);
  if (!written || !environment_variable(kLauncherReportsVariable)) {
    // Rank 0 has most likely met the same mistake. Once it has said so, the launcher ends this
    // rank.
    if (status == kExitBadInput && environment_variable("RANK").value_or("0") != "0") {
      std::this_thread::sleep_for(kTimeForRankZero);
    }
    std::cerr << concat("braid: ", message, '\n');
  }
  exit_at_once(status);
}

}  // namespace braid
