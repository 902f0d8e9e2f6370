#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

// A failing rank leaves its error in the file that TORCHELASTIC_ERROR_FILE names, in torchrun's
// format. braidrun reads all of them and prints only the first cause.
namespace braid {

// Set by braidrun: the launcher prints the error, so the rank must not.
inline constexpr const char* kLauncherReportsVariable = "BRAID_LAUNCHER_REPORTS";

struct ErrorReport {
  std::string message;
  std::chrono::nanoseconds time;  // since the epoch
};

// Absent if the file is missing, or is not such a report.
std::optional<ErrorReport> read_error_report(const std::filesystem::path& file);

// Reports the error and ends the process at once. No destructor runs, because closing a group waits
// for peers, and they may be waiting for this rank.
[[noreturn]] void exit_with_error(const std::string& message, int status);

}  // namespace braid
