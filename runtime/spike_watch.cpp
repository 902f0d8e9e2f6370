#include "runtime/spike_watch.h"

#include <fstream>
#include <set>

#include "runtime/checkpoint/catalog.h"
#include "runtime/config/keys.h"

namespace braid {
namespace {

// A spike's own steps, and the skipped ones that may lie between them.
constexpr size_t kBatchesRemembered = 256;
constexpr size_t kMostFilesNamed = 3;
constexpr size_t kMostFilesRecorded = 100;

// A checkpoint that has a file added is not pruned.
constexpr const char* kPinName = "kept-for-a-loss-spike.txt";
constexpr int kMostPins = 3;

std::string files_text(const Json& files) {
  std::vector<std::string> named;
  for (size_t i = 0; i < std::min(files.size(), kMostFilesNamed); ++i) {
    named.push_back(concat(files[i].at("path").get<std::string>(), " (",
                           counted(files[i].at("samples"), "sample"), ')'));
  }
  return join(named, ", ") + (files.size() > named.size() ? " and others" : "");
}

}  // namespace

SpikeWatch::SpikeWatch(const Config& config, SampleOrder order, Reporter& reporter)
    : config_(config),
      order_(std::move(order)),
      reporter_(reporter),
      detector_(reporter.latest_losses()) {}

void SpikeWatch::begin_step(const Position& position) {
  batches_[position.step] = {position.batch_number(),
                             position.data.samples - config_.train.global_batch};
  if (batches_.size() > kBatchesRemembered) batches_.erase(batches_.begin());
}

void SpikeWatch::add(const StepRecord& record) {
  if (const std::optional<Spike> ended = detector_.add(record.step, record.loss)) report(*ended);
  const std::optional<Spike>& rising = detector_.under_way();
  if (rising && rising->steps.front() == record.step) keep_checkpoint_before(*rising);
}

void SpikeWatch::finish() {
  if (const std::optional<Spike>& spike = detector_.under_way()) report(*spike);
  detector_ = SpikeDetector();
}

void SpikeWatch::report(const Spike& spike) {
  const Json files = files_behind(spike);
  const std::vector<std::string> overrides = overrides_for(spike);
  std::vector<std::string> typed(overrides.size());
  std::ranges::transform(overrides, typed.begin(), shell_word);
  const int64_t first = spike.steps.front();
  const std::string steps = spike.steps.size() == 1
                                ? concat("step ", first)
                                : concat("steps ", first, " to ", spike.steps.back());
  reporter_.spike(
      first,
      {{"steps", spike.steps},
       {"loss", spike.peak},
       {"usual_loss", spike.usual},
       {"files", files},
       {"overrides", overrides},
       {"message", concat("the loss rose from ", fixed(spike.usual, 2), " to ",
                          fixed(spike.peak, 2), " at ", steps, ", on ", files_text(files),
                          ". To go back and pass over that data, add: ", join(typed, " "),
                          config_.islands.meet_after(first - 1, config_.train.steps)
                              ? ". But it began right after a meeting of the islands, so first try "
                                "a lower islands.outer_lr or islands.outer_momentum"
                              : "")}});
}

// Those with the most samples first.
Json SpikeWatch::files_behind(const Spike& spike) const {
  std::map<std::string, int64_t> samples_by_path;
  for (const int64_t step : spike.steps) {
    for (int64_t i = 0; i < config_.train.global_batch; ++i) {
      const auto [samples, index] = order_.at(batches_.at(step).first_place + i);
      std::set<std::string> paths;
      for (const Interval piece : samples->pieces_of(index)) {
        for (int64_t token = piece.begin; token < piece.end;) {
          const auto [file, offset] = samples->corpus().locate(token);
          paths.insert(file->data().path);
          token += file->size() - offset;
        }
      }
      for (const std::string& path : paths) ++samples_by_path[path];
    }
  }
  std::multimap<int64_t, std::string, std::greater<>> ranked;
  for (const auto& [path, count] : samples_by_path) ranked.emplace(count, path);
  Json files = Json::array();
  for (const auto& [count, path] : ranked) {
    if (files.size() < kMostFilesRecorded) files.push_back({{"path", path}, {"samples", count}});
  }
  return files;
}

std::vector<std::string> SpikeWatch::overrides_for(const Spike& spike) const {
  std::set<int64_t> skipped(config_.data.skip_steps.begin(), config_.data.skip_steps.end());
  for (const int64_t step : spike.steps) skipped.insert(batches_.at(step).number);
  const std::string run = config_.output.substr(0, config_.output.find_last_not_of('/') + 1);
  std::vector<std::string> overrides{concat("output=", run, "-past-", spike.steps.front())};
  if (const std::optional<std::filesystem::path> checkpoint = keep_checkpoint_before(spike)) {
    overrides.push_back("checkpoint.from=" + checkpoint->string());
    if (config_.checkpoint.restore != all_state_parts()) {
      overrides.push_back("checkpoint.restore=" +
                          json_text(config_json({}).at("checkpoint").at("restore")));
    }
  }
  overrides.push_back("data.skip_steps=" + json_text(skipped));
  return overrides;
}

// Or it would be pruned before anyone has read the report.
std::optional<std::filesystem::path> SpikeWatch::keep_checkpoint_before(const Spike& spike) const {
  std::optional<std::filesystem::path> kept;
  int pins = 0;
  for (const Catalog::Entry& entry : Catalog(config_.output).list()) {
    if (!kept && entry.step < spike.steps.front() && entry.looks_intact()) {
      kept = entry.folder;
      std::ofstream(entry.folder / kPinName) << "The loss rose at step " << spike.steps.front()
                                             << ". Remove this file to allow pruning.\n";
    }
    std::error_code ignored;
    if (exists(entry.folder / kPinName, ignored) && ++pins > kMostPins)
      remove(entry.folder / kPinName, ignored);
  }
  return kept;
}

}  // namespace braid
