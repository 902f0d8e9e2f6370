#include "runtime/monitor/failure_record.h"

#include <fstream>

#include "runtime/monitor/metrics_file.h"
#include "runtime/monitor/records.h"
#include "runtime/monitor/run_files.h"
#include "utils/text.h"

namespace braid {
namespace {

constexpr std::streamoff kTailBytes = 1 << 20;

// The step that was under way; absent if the attempt has an end, or there are no metrics.
std::optional<int64_t> open_step(const std::filesystem::path& metrics, const std::string& attempt) {
  std::ifstream file(metrics, std::ios::ate);
  if (!file) return {};
  file.seekg(std::max<std::streamoff>(file.tellg() - kTailBytes, 0));
  int64_t done = 0;
  for (std::string line; std::getline(file, line);) {
    const Json record = record_in(line);
    if (text_in(record, "attempt") == attempt) return {};
    const std::string kind = text_in(record, "event");
    if ((kind == "step" || kind == "resume") && number_in(record, "step") >= 0)
      done = static_cast<int64_t>(number_in(record, "step"));
  }
  return done + 1;
}

// In one write, so that a kill leaves all or none.
void append_records(const std::filesystem::path& metrics, const std::vector<Json>& records) {
  std::vector<std::string> lines(records.size());
  std::ranges::transform(records, lines.begin(),
                         [](const Json& record) { return json_text(record); });
  try {
    MetricsFile(metrics).append(join(lines, "\n"));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the console has the cause
  }
}

}  // namespace

void record_failure(const std::filesystem::path& run, const std::string& attempt,
                    const Failure& failure) {
  const std::optional<int64_t> open = open_step(run / kMetricsName, attempt);
  if (!open || (failure.is_mistake() && failure.step == 0)) return;
  const int64_t step = failure.step > 0 ? failure.step : *open;
  if (failure.is_mistake()) {
    const Json fields{{"reason", "bad_input"}, {"attempt", attempt}, {"message", failure.message}};
    return append_records(run / kMetricsName, {make_record("end", step, fields)});
  }
  const char* const kind = failure.kind == Failure::Kind::hang ? "hang" : "crash";
  Json fields{{"ranks", failure.ranks}, {"hosts", failure.hosts}, {"message", failure.message}};
  fields.update(failure.details);
  append_records(run / kMetricsName,
                 {make_record(kind, step, fields),
                  make_record("end", step, {{"reason", kind}, {"attempt", attempt}})});
}

void record_interruption(const std::filesystem::path& run, const std::string& attempt, int signal) {
  if (const std::optional<int64_t> step = open_step(run / kMetricsName, attempt)) {
    const Json fields{
        {"reason", "interrupted"}, {"attempt", attempt}, {"signal", signal_name(signal)}};
    append_records(run / kMetricsName, {make_record("end", *step, fields)});
  }
}

}  // namespace braid
