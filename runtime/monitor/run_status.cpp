#include "runtime/monitor/run_status.h"

#include <cmath>
#include <fstream>
#include <iomanip>

#include "runtime/checkpoint/catalog.h"
#include "runtime/monitor/records.h"
#include "runtime/monitor/run_lock.h"
#include "runtime/monitor/run_summary.h"
#include "utils/error.h"
#include "utils/host.h"
#include "utils/printable.h"
#include "utils/run_files.h"

namespace braid {
namespace {

constexpr size_t kMaxStragglersListed = 8;

std::string integer_in(const Json& record, const char* key) {
  return with_commas(std::llround(number_in(record, key)));
}

std::string age_of(const Json& record) {
  return duration_text(std::max(unix_time() - number_in(record, "time"), 0.0)) + " ago";
}

// "step 1,200, 3m07s ago".
std::string step_and_age(const Json& record) {
  return concat("step ", integer_in(record, "step"), ", ", age_of(record));
}

std::string state_text(const RunSummary& summary, const std::optional<std::string>& holder,
                       bool saved_last_step) {
  if (holder) return concat("running (rank 0 is ", *holder, ')');
  if (summary.end.is_null() && saved_last_step)
    return "finished, but its job was killed before it had evaluated. The same command does that";
  if (summary.end.is_null())
    return "not running: its job was killed or crashed. The same command goes on from the last "
           "checkpoint";
  const std::string reason = text_in(summary.end, "reason");
  const std::string age = age_of(summary.end);
  const std::string signal = text_in(summary.end, "signal");
  const std::string goes_on = ". The same command goes on";
  if (reason == "finished") return "finished " + age;
  if (reason == "stopped") return concat("stopped ", age, ", on request", goes_on);
  if (reason == "time_limit") return concat("stopped ", age, ", at its time limit", goes_on);
  if (reason == "signal") return concat("saved and stopped ", age, " by ", signal, goes_on);
  if (reason == "interrupted")
    return concat("interrupted ", age, " by ", signal, goes_on, " from the last checkpoint");
  return concat("failed ", age, " (", reason, ')');
}

std::string progress_text(const RunSummary& summary, double goal, bool running) {
  const std::vector<Json> steps = summary.latest_steps();
  const std::string of_goal = " of " + with_commas(std::llround(goal));
  if (steps.empty())
    return (summary.resumption.is_null() ? "0" : integer_in(summary.resumption, "step")) + of_goal;
  const Json& last = steps.back();
  double seconds = 0;
  for (const Json& step : steps) seconds += number_in(step, "step_s");
  const double pace = seconds / static_cast<double>(steps.size());
  const double tokens = number_in(last, "tokens_per_s") * number_in(last, "step_s");
  return concat(
      integer_in(last, "step"), of_goal, ", ", age_of(last), "  loss ",
      fixed(number_in(last, "loss"), 4), "  ", with_commas(std::llround(tokens / pace)),
      " tokens/s",
      running ? concat("  ", duration_text(pace * (goal - number_in(last, "step"))), " left") : "");
}

std::string timeline_text(const Json& record) {
  const std::string kind = text_in(record, "event");
  if (kind == "resume") {
    const Json::json_pointer ranks("/changes/ranks/to");
    std::string text = "resumed from " + step_and_age(record);
    if (!record.contains(ranks)) return text;
    return concat(text, ", with the number of ranks now ", json_text(record.at(ranks)));
  }
  const std::string reason = text_in(record, "reason");
  if (reason == "interrupted")
    return concat("interrupted at ", step_and_age(record), ", by ", text_in(record, "signal"));
  return concat(kind == "end" ? reason : kind, " at ", step_and_age(record), ": ",
                record.contains("message") ? text_in(record, "message") : reason);
}

std::string outer_sync_text(const Json& record) {
  return concat(step_and_age(record), "  ", bytes_text(std::llround(number_in(record, "bytes"))),
                " in ", fixed(number_in(record, "meeting_s"), 2), " s");
}

std::string saved_text(const std::vector<Catalog::Entry>& checkpoints, int64_t damaged) {
  if (checkpoints.empty())
    return damaged > 0 ? counted(damaged, "checkpoint") + ", and none is intact"
                       : "no checkpoint yet";
  return concat("step ", with_commas(checkpoints.front().step), " in ",
                checkpoints.front().folder.string(),
                checkpoints.size() > 1 ? concat(", and ", checkpoints.size() - 1, " older") : "",
                damaged > 0 ? concat("; ", damaged, " newer cannot be used") : "");
}

}  // namespace

void show_run_status(const std::filesystem::path& folder, std::ostream& stream) {
  const std::optional<std::string> holder = RunLock::holder(folder);
  const auto show = [&](const char* label, const std::string& text) {
    stream << std::left << std::setw(8) << label << printable(text) << '\n';
  };
  std::ifstream metrics(folder / kMetricsName);
  const int error = errno;
  std::vector<Catalog::Entry> saved = Catalog(folder).list();
  const auto damaged = std::ranges::find_if(saved, &Catalog::Entry::looks_intact) - saved.begin();
  saved.erase(saved.begin(), saved.begin() + damaged);
  std::string about_saves = saved_text(saved, damaged);
  if (const std::optional<Catalog::Entry> renamed = Catalog(folder).newest_renamed();
      renamed && (saved.empty() || renamed->step > saved.front().step)) {
    about_saves += concat("; step ", with_commas(renamed->step), " has been renamed to ",
                          renamed->folder.string());
  }
  if (!metrics && !holder && saved.empty() && damaged == 0) {
    throw InputError("'", folder.string(), "' is not a run folder: cannot read its ", kMetricsName,
                     ": ", errno_text(error), ". Give a run's `output`");
  }
  if (!metrics) {
    show("state", holder ? concat("starting (rank 0 is ", *holder, ')')
                         : "unknown, since it has no metrics");
    return show("saved", about_saves);
  }

  const RunSummary summary(metrics);
  const Json config = read_json_file(folder / kRunConfigName, "run");
  const double goal = number_in(config.contains("train") ? config.at("train") : Json(), "steps");
  show("state", state_text(summary, holder,
                           !saved.empty() && static_cast<double>(saved.front().step) >= goal));
  show("step", progress_text(summary, goal, holder.has_value()));
  for (const auto& [set, eval] : summary.evals) {
    const char* const score = eval.contains("pairs") ? "rewards/accuracies" : "perplexity";
    show("eval", concat("step ", integer_in(eval, "step"), "  loss ",
                        fixed(number_in(eval, "loss"), 4), "  ", score, ' ',
                        fixed(number_in(eval, score), 2), set.empty() ? "" : "  on " + set));
  }
  if (!summary.outer_sync.is_null()) show("met", outer_sync_text(summary.outer_sync));
  show("saved", about_saves);
  for (const Catalog::Entry& entry : saved) {
    for (const auto& [path, record] : summary.divergences) {
      if (entry.folder.filename() != std::filesystem::path(path).filename()) continue;
      show("good", concat(entry.folder.string(), " is kept since the loss left its ",
                          "trend, at step ", integer_in(record, "step")));
    }
  }
  size_t listed = 0;
  for (const auto& [rank, record] : summary.stragglers) {
    if (listed++ < kMaxStragglersListed) show("slow", text_in(record, "message"));
  }
  if (listed > kMaxStragglersListed)
    show("slow", concat("and so are ", listed - kMaxStragglersListed, " more"));
  if (!summary.slowdown.is_null()) show("slow", text_in(summary.slowdown, "message"));
  if (listed == 0 && summary.slowdown.is_null()) show("slow", "no rank is named");
  show("fault", summary.fault.is_null() ? "none on record" : timeline_text(summary.fault));
  if (summary.timeline.size() > 1) {
    if (summary.dropped_events > 0)
      show("story", concat(counted(summary.dropped_events, "earlier event"), ", and then"));
    for (const Json& item : summary.timeline) show("story", timeline_text(item));
  }
  if (std::string url; holder && std::getline(std::ifstream(folder / kUrlName), url))
    show("monitor", url + "/ui");
}

}  // namespace braid
