#include "runtime/health/straggler_detector.h"

#include "runtime/health/report_line.h"
#include "runtime/health/scheduler_clocks.h"
#include "runtime/health/straggler_analyzer.h"
#include "runtime/health/straggler_routes.h"
#include "utils/error.h"
#include "utils/gpu.h"
#include "utils/host.h"

namespace braid {
namespace {

// Beyond this an analysis takes over 10 ms, for which all ranks would wait.
constexpr size_t kMostRanksAnalyzedInline = 512;

}  // namespace

StragglerDetector::StragglerDetector() = default;
StragglerDetector::~StragglerDetector() = default;

void StragglerDetector::configure(const Mesh& mesh, StragglerOptions options) {
  if (configured()) return;
  require(options.amp > 0, "amp must be positive");
  mesh_ = &mesh;
  options_ = std::move(options);
  if (!options_.board) options_.board = std::make_shared<StragglerBoard>(options_.enabled);
  gather_roster();
  set_enabled(options_.enabled);
  if (mesh.rank() != 0 || !options_.port) return;
  server_ =
      std::make_unique<HttpServer>("127.0.0.1", *options_.port, AuthTokens::from_environment());
  add_straggler_routes(*server_, board(), "/straggler");
  server_->start();
}

void StragglerDetector::gather_roster() {
  const at::Device device = mesh_->device();
  Json own{{"host", host_name()},
           {"local_rank", options_.local_rank},
           {"work", options_.work.value_or(mesh_->pipeline().rank())},
           {"cpu_set", cpu_set_key()}};
  if (device.is_cuda()) {
    const std::string uuid = gpu_properties(device.index()).uuid;
    sensors_.emplace(uuid);
    own["gpu_uuid"] = uuid;
  }
  Roster roster{mesh_->topology()};
  for (const std::string& text : gather_text(mesh_->world(), device, json_text(own))) {
    const Json rank = Json::parse(text);
    roster.ranks.push_back({.host = rank.at("host"),
                            .local_rank = rank.at("local_rank"),
                            .work = rank.at("work"),
                            .cpu_set = rank.at("cpu_set")});
    if (rank.contains("gpu_uuid"))
      roster.ranks.back().gpu_uuid = rank.at("gpu_uuid").get<std::string>();
  }
  if (mesh_->rank() == 0) board().publish(std::move(roster));
}

// Enabling starts afresh, since nothing was measured while disabled.
void StragglerDetector::set_enabled(bool on) {
  if (!on) finish_analysis();  // or its verdict would outlive the detector's
  board().set_enabled(on);
  if (!on) {
    timer_.reset();
    analyzer_.reset();
  } else if (!timer_) {
    timer_.emplace(*mesh_, options_.prefill, options_.ranks_share_devices);
    if (mesh_->rank() == 0) analyzer_ = std::make_unique<StragglerAnalyzer>(*board().view().roster);
  }
}

std::optional<int> StragglerDetector::port() const {
  return server_ ? std::optional(server_->port()) : std::nullopt;
}

void StragglerDetector::start(bool bdata) {
  if (timer_) timer_->start(bdata);
}

void StragglerDetector::stop() {
  if (timer_) timer_->stop();
}

void StragglerDetector::end_step(double load) {
  if (timer_) timer_->end_step(load);
}

Elapsed StragglerDetector::elapsed() { return take_times(/*drain=*/true, 1).elapsed; }

WorkTimer::Times StragglerDetector::take_times(bool drain, int64_t open_steps) {
  if (!timer_) return {};
  WorkTimer::Times times = timer_->take(drain, open_steps);
  if (sensors_) times.elapsed.gpu = sensors_->read();
  return times;
}

bool StragglerDetector::report(double total_flops, int64_t log_interval) {
  if (!configured()) return false;
  const bool analyzes = enabled() && total_flops > 0 && log_interval > 0;
  steps_reported_ += std::max<int64_t>(log_interval, 0);
  posted_ = {gather(analyzes ? take_times(/*drain=*/true, log_interval) : WorkTimer::Times()),
             total_flops, analyzes ? log_interval : 0, steps_reported_};
  return finish_report();
}

void StragglerDetector::post_report(double flops_per_step, int64_t step, bool drain) {
  require(configured() && !posted_, "a report needs configure(), and the one before finished");
  const WorkTimer::Times times = take_times(drain, 1);
  const int64_t steps = std::ssize(times.steps);
  posted_ = {gather(times), flops_per_step * static_cast<double>(steps), steps, step};
}

HostAllGather StragglerDetector::gather(const WorkTimer::Times& times) {
  Row own{RankReport::of(times.elapsed, times.steps), board().view().wanted};
  own.report.outer_sync = std::exchange(outer_sync_, {});
  return HostAllGather::of(mesh_->world(), mesh_->device(), own);
}

bool StragglerDetector::finish_report() {
  if (!posted_) return false;
  Posted posted = std::move(*posted_);
  posted_.reset();
  const std::span<const Row> rows = posted.rows.read<Row>();
  const bool reports = analyzer_ && posted.steps > 0;
  if (reports) log_and_analyze(rows, posted);
  set_enabled(rows.front().wanted);
  return reports;
}

void StragglerDetector::log_and_analyze(std::span<const Row> rows, const Posted& posted) {
  std::vector<RankReport> reports;
  for (const Row& row : rows) reports.push_back(row.report);
  const double flops = posted.total_flops / options_.amp / static_cast<double>(rows.size());
  *options_.log << report_lines(reports, {flops, posted.steps, options_.mmcnt}) << std::flush;
  const bool is_inline = reports.size() <= kMostRanksAnalyzedInline || options_.names_stragglers;
  finish_analysis();
  analysis_ =
      std::async(is_inline ? std::launch::deferred : std::launch::async,
                 [this, all = std::move(reports), step = posted.last_step] { analyze(all, step); });
  if (is_inline) finish_analysis();
}

void StragglerDetector::finish_analysis() {
  if (analysis_.valid()) analysis_.get();
}

void StragglerDetector::analyze(std::span<const RankReport> reports, int64_t step) {
  Verdict verdict = analyzer_->analyze(reports);
  verdict.step = step;
  for (const int rank : options_.names_stragglers ? verdict.stragglers() : std::vector<int>())
    *options_.log << straggler_text(*board().view().roster, verdict, rank) << '\n' << std::flush;
  board().publish(std::move(verdict));
}

}  // namespace braid
