#include "runtime/monitor/console.h"

#include <cmath>
#include <iomanip>

#include "parallel/comm/topology.h"
#include "utils/printable.h"

namespace braid {
namespace {

constexpr size_t kMaxSourcesShown = 12;

double ratio_of(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1));
}

std::string percent_text(int64_t part, int64_t whole) {
  return fixed(100 * ratio_of(part, whole), 1) + '%';
}

std::string epochs_text(int64_t samples, int64_t per_epoch) {
  return fixed(ratio_of(samples, per_epoch), 2) + " epochs";
}

// How the samples differ from plain windows over the token stream, each after a semicolon.
std::string packing_text(const Samples& samples) {
  if (samples.corpus().has_preference_pairs())
    return "; " + counted(samples.count(), "pair") + " to train on";
  const auto [length, packing, isolates] = samples.options();
  const std::string fill = percent_text(samples.token_count(), samples.count() * (length + 1));
  return concat(samples.corpus().has_mask() ? "; masked" : "",
                packing == Packing::whole ? "; packed whole, " + fill + " full" : "",
                isolates ? "; documents isolated" : "");
}

}  // namespace

void Console::show_job(const JobSummary& job) {
  for (const auto& [label, text] : job.lines) show(label, text);
}

void Console::show_preparing(const DataEntry& entry) {
  if (!entry.prepared) return;
  show("cache", concat(entry.path, " is prepared as ", entry.prepared->prefix));
  std::istringstream lines(entry.prepared->summary);
  for (std::string line; std::getline(lines, line);) show("", line);
}

void Console::show_data(const DataConfig& config, const Datasets& data,
                        const DataPosition& position, int64_t end) {
  for (const auto* entries : {&config.train, &config.validation}) {
    for (const DataEntry& entry : *entries) show_preparing(entry);
  }
  const SampleOrder& order = data.training();
  const std::vector<int64_t> taken = position.taken_before(end);
  int64_t held_out = 0;
  for (const ValidationSet& set : data.validation()) held_out += set.order.token_count();
  const bool is_lone = order.sources.size() == 1;
  const Samples& first = *order.sources.front().samples;
  show("data",
       concat(counted(data.training_tokens(), "token"), " for training (",
              epochs_text(is_lone ? taken.front() : end, order.per_epoch()), "), ",
              with_commas(held_out), " for validation", is_lone ? packing_text(first) : ""));
  if (is_lone) return;
  for (size_t i = 0; i < std::min(order.sources.size(), kMaxSourcesShown); ++i) {
    const Samples& samples = *order.sources[i].samples;
    show("", concat(std::setw(6), percent_text(order.blend.share_of(i), order.blend.ends.back()),
                    "  ", config.train[i].path, ": ", counted(samples.token_count(), "token"), " (",
                    epochs_text(taken[i], samples.count()), ")", packing_text(samples)));
  }
  if (order.sources.size() > kMaxSourcesShown) {
    show("", concat("and ", order.sources.size() - kMaxSourcesShown, " more"));
  }
}

void Console::begin(int64_t step, int64_t tokens_seen) {
  steps_before_ = step;
  tokens_shown_ = tokens_seen;
}

void Console::show_step(const StepRecord& record, bool logged) {
  seconds_since_shown_ += record.seconds;
  samples_since_shown_ += record.global_batch;
  seconds_in_all_ += record.seconds;
  if (!record.applied) {
    show("skipped",
         concat("step ", record.step, " changed nothing",
                record.skipped_in.empty() ? "" : " in " + islands_text(record.skipped_in),
                ": loss ", record.loss, ", gradient norm ", record.grad_norm));
  }
  if (!logged) return;
  const double rate =
      static_cast<double>(record.tokens_seen - tokens_shown_) / seconds_since_shown_;
  const double pace = seconds_since_shown_ / static_cast<double>(samples_since_shown_);
  const auto digits = static_cast<int>(std::to_string(steps_).size());
  show("step", concat(std::setw(digits), record.step, '/', steps_, "  loss ", fixed(record.loss, 4),
                      record.z_loss ? "  z-loss " + fixed(*record.z_loss, 2) : "", "  grad norm ",
                      fixed(record.grad_norm, 3), "  lr ", std::scientific, std::setprecision(2),
                      record.lr, "  ", with_commas(std::llround(rate)), " tokens/s",
                      record.mfu ? concat("  MFU ", fixed(*record.mfu * 100, 1), '%') : "",
                      record.peak_gib ? concat("  ", fixed(*record.peak_gib, 1), " GiB") : "", "  ",
                      duration_text(pace * static_cast<double>(record.samples_left)), " left"));
  show_metrics(record.metrics);
  tokens_shown_ = record.tokens_seen;
  seconds_since_shown_ = 0;
  samples_since_shown_ = 0;
}

void Console::show_eval(const EvalRecord& record, int decimals) {
  const std::string set = record.set.empty() ? "" : " of " + record.set;
  if (record.tokens == 0)
    return show("eval", concat("step ", record.step, "  every token", set, " is masked"));
  const std::string size = record.pairs ? "  on " + counted(*record.pairs, "pair")
                                        : concat("  perplexity ", fixed(std::exp(record.loss), 2),
                                                 "  on ", counted(record.tokens, "token"));
  show("eval", concat("step ", record.step, "  loss ", fixed(record.loss, decimals), size, set,
                      record.island_losses.empty() ? "" : ", with island 0's weights"));
  show_metrics(record.metrics);
}

void Console::show_metrics(const std::vector<LossMetric>& metrics) {
  std::vector<std::string> parts;
  parts.reserve(metrics.size());
  for (const auto& [name, value] : metrics) parts.push_back(concat(name, ' ', fixed(value, 3)));
  if (!parts.empty()) show("", join(parts, "  "));
}

void Console::show_outer_sync(const OuterSyncRecord& record) {
  if (std::ranges::max(record.tokens) == 0)
    return show("met", concat("step ", record.step, "  no island had trained on a token"));
  show("met", concat("step ", record.step, "  ", bytes_text(record.bytes), " in ",
                     fixed(record.seconds, 2), " s"));
}

void Console::show_end(const std::string& folder) {
  show("done", concat(counted(steps_ - steps_before_, "step"), " in ",
                      duration_text(seconds_in_all_), "; the run is in ", folder));
}

void Console::show(std::string_view label, const std::string& text) {
  stream_ << concat(std::left, std::setw(8), label, printable(text), '\n') << std::flush;
}

}  // namespace braid
