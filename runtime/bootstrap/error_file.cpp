#include "runtime/bootstrap/error_file.h"

#include <c10/util/Exception.h>

#include <iostream>
#include <thread>

#include "runtime/bootstrap/environment.h"
#include "utils/error.h"
#include "utils/files.h"
#include "utils/printable.h"

namespace braid {
namespace {

constexpr std::chrono::seconds kRankZeroGracePeriod{3};
constexpr const char* kErrorFileVariable = "TORCHELASTIC_ERROR_FILE";

}  // namespace

std::optional<Failure> read_error_file(const std::filesystem::path& file) {
  try {
    const Json report = read_json_file(file, "error report").at("message");
    if (report.at("extraInfo").contains("braid"))
      return report.at("extraInfo").at("braid").get<Failure>();
    return Failure{.message = report.at("message")};
  } catch (const Json::exception&) {
    return {};
  } catch (const InputError&) {
    return {};
  }
}

bool write_error_file(const Failure& failure) {
  const std::optional<std::string> path = environment_variable(kErrorFileVariable);
  if (!path) return false;
  const Json extra{{"py_callstack", ""},
                   {"timestamp", std::to_string(static_cast<int64_t>(failure.time))},
                   {"braid", failure}};
  try {
    write_atomically(
        *path, json_text({{"message", {{"message", failure.message}, {"extraInfo", extra}}}}));
  } catch (const std::system_error&) {
    return false;
  }
  return environment_variable(kLauncherFolderVariable).has_value();
}

void print_error(const Failure& failure) {
  std::cerr << concat("braid: ", printable_message(failure.message), '\n');
}

void exit_with_error(const Failure& latest) {
  // Another thread may already have recorded the root cause.
  const Failure failure =
      read_error_file(environment_variable(kErrorFileVariable).value_or("")).value_or(latest);
  if (!write_error_file(failure)) {
    // Rank 0 probably has the same error. Once it has printed it, the launcher kills this rank.
    if (failure.is_input_error() && !is_rank_zero())
      std::this_thread::sleep_for(kRankZeroGracePeriod);
    print_error(failure);
  }
  fast_exit(failure.exit_status());
}

Failure current_failure() {
  using enum Failure::Kind;
  try {
    throw;
  } catch (const FailureError& error) {
    return error.failure;
  } catch (const MisfitError& error) {
    return {misfit, error.what()};
  } catch (const InputError& error) {
    return {bad_input, error.what()};
  } catch (const CommunicationError& error) {
    return {lost_peer, error.what()};
  } catch (const c10::DistBackendError& error) {
    // NCCL's watchdog reports this GPU's own faults as this type too, not only the network's.
    const char* const text = error.what_without_backtrace();
    return {mentions_lost_peer(text) ? lost_peer : crash, text};
  } catch (const c10::DistError& error) {
    return {lost_peer, concat("the store failed: ", error.what_without_backtrace())};
  } catch (const c10::Error& error) {
    return {crash, error.what_without_backtrace()};
  } catch (const std::exception& error) {
    return {crash, error.what()};
  }
}

}  // namespace braid
