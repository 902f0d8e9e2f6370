#include "runtime/monitor/failure_record.h"

#include <fstream>

#include "runtime/monitor/metrics_file.h"
#include "runtime/monitor/records.h"
#include "utils/run_files.h"
#include "utils/text.h"
#include "utils/timeout.h"

namespace braid {
namespace {

constexpr std::streamoff kTailBytes = 1 << 20;
constexpr double kSecondsToRecord = 3;

// The step that was under way; absent if the attempt has an end, or there are no metrics.
std::optional<int64_t> open_step(const std::filesystem::path& metrics, const std::string& attempt) {
  std::ifstream file(metrics, std::ios::ate);
  if (!file) return {};
  file.seekg(std::max<std::streamoff>(file.tellg() - kTailBytes, 0));
  int64_t done = 0;
  for (std::string line; std::getline(file, line);) {
    const Json record = parse_record(line);
    if (text_in(record, "attempt") == attempt) return {};
    const std::string kind = text_in(record, "event");
    if ((kind == "step" || kind == "resume") && number_in(record, "step") >= 0)
      done = static_cast<int64_t>(number_in(record, "step"));
  }
  return done + 1;
}

// `make` gets the step that was under way. One write, so that a kill leaves all records or none.
template <class MakeRecords>
void end_attempt(const std::filesystem::path& run, const std::string& attempt, MakeRecords make) {
  const std::filesystem::path metrics = run / kMetricsName;
  run_with_timeout(kSecondsToRecord, [metrics, attempt, make = std::move(make)] {
    const std::optional<int64_t> step = open_step(metrics, attempt);
    if (!step) return;
    std::string lines;
    for (const Json& record : make(*step)) lines += (lines.empty() ? "" : "\n") + json_text(record);
    MetricsFile(metrics).append(lines);
  });
}

std::vector<Json> records_of(const Failure& failure, int64_t step, const std::string& attempt) {
  if (failure.is_input_error()) {
    const Json fields{{"reason", "bad_input"}, {"attempt", attempt}, {"message", failure.message}};
    return std::vector<Json>(1, make_record("end", step, fields));
  }
  const char* const kind = failure.kind == Failure::Kind::hang ? "hang" : "crash";
  Json fields{{"ranks", failure.ranks}, {"hosts", failure.hosts}, {"message", failure.message}};
  fields.update(failure.details);
  return {make_record(kind, step, fields),
          make_record("end", step, {{"reason", kind}, {"attempt", attempt}})};
}

}  // namespace

void record_failure(const std::filesystem::path& run, const std::string& attempt,
                    const Failure& failure) {
  if (run.empty() || (failure.is_input_error() && failure.step == 0)) return;
  end_attempt(run, attempt, [=](int64_t step) {
    return records_of(failure, failure.step > 0 ? failure.step : step, attempt);
  });
}

void record_failure(const RunHandle& run, const std::string& attempt, const Failure& failure) {
  auto is_lost = run_with_timeout(kSecondsToRecord, [run] { return run.is_lost(); });
  if (is_lost.valid() && !is_lost.get()) record_failure(run.path(), attempt, failure);
}

void record_interruption(const std::filesystem::path& run, const std::string& attempt, int signal) {
  if (run.empty()) return;
  const Json fields{
      {"reason", "interrupted"}, {"attempt", attempt}, {"signal", signal_name(signal)}};
  end_attempt(run, attempt,
              [=](int64_t step) { return std::vector<Json>(1, make_record("end", step, fields)); });
}

}  // namespace braid
