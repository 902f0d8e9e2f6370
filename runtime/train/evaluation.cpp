#include "runtime/train/evaluation.h"

#include <array>
#include <iostream>

#include "kernels/tuning/kernel_verifier.h"
#include "parallel/pipeline/executor.h"
#include "runtime/checkpoint/catalog.h"
#include "runtime/config/layout.h"
#include "runtime/job/inputs.h"
#include "runtime/job/job.h"
#include "runtime/model/transformer.h"
#include "runtime/monitor/console.h"
#include "runtime/monitor/data_fingerprints.h"
#include "runtime/sources/load_config.h"
#include "runtime/train/reference_completion.h"
#include "runtime/train/resume_source.h"
#include "runtime/train/validation.h"
#include "utils/files.h"
#include "utils/run_files.h"

namespace braid {
namespace {

// The keys that say where a run's first weights come from. A checkpoint makes them moot.
constexpr std::array kStartingKeys{"model.pretrained", "model.config", "model.tokenizer",
                                   "checkpoint.from", "lora.from"};

// Shows the weights' source, and config changes that could make the loss differ from the run's own.
void show_weights(Console& console, const ResumeSource::LoadedWeights& found) {
  console.show("weights", found.saved.folder);
  if (const std::optional<std::string> caveat = found.saved.caveat())
    console.show("notice", *caveat);
  for (const Change& change : found.changes) {
    const bool matters = change.key.starts_with("model.") || change.key.starts_with("lora.") ||
                         change.key.starts_with("data.");
    if (matters && std::ranges::count(kStartingKeys, change.key) == 0)
      console.show("changed", change.text());
  }
}

void show_other_samples(Console& console, const RankSetup& setup) {
  const std::optional<DataFingerprints> runs = DataFingerprints::read(setup.config.output);
  for (const DataFingerprints::Set& set :
       DataFingerprints::of(setup.config.data, setup.config.train, setup.data).validation) {
    const DataFingerprints::Set* const earlier = runs ? runs->set_named(set.name) : nullptr;
    if (earlier == nullptr || earlier->samples == set.samples) continue;
    console.show("notice", concat("these are other samples", set.name.empty() ? "" : " of ",
                                  set.name, " than the run evaluates"));
  }
}

// The run's paths are relative to where it was started, and those of the overrides to here.
void enter_directory_of(const Config& runs, Config& config) {
  const std::optional<DataFingerprints> record = DataFingerprints::read(config.output);
  if (!record || record->directory == std::filesystem::current_path()) return;
  const auto is_there = [](const FileFingerprints& files) {
    return !files.empty() && is_present(files.front().path);
  };
  if (!is_present(record->directory) || !std::ranges::all_of(record->training, is_there)) return;
  for (const auto entries : {&DataConfig::train, &DataConfig::validation}) {
    for (DataEntry& entry : config.data.*entries) {
      if (std::ranges::count(runs.data.*entries, entry.path, &DataEntry::path) > 0) continue;
      if (entries == &DataConfig::validation) entry.name = entry.label();
      entry.path = std::filesystem::absolute(entry.path);
    }
  }
  config.output = std::filesystem::absolute(config.output);
  std::filesystem::current_path(record->directory);
}

// A chat run's config records whole-document packing, which may not suit another validation set.
void cut_other_sets_by_their_kind(Config& config) {
  const std::set<std::string>& given = config.choice.pinned;
  DataConfig& data = config.data;
  if (!given.contains("data.validation") || given.contains("data.packing") ||
      given.contains("data.isolate_documents") || data.packing != Packing::whole ||
      data.isolate_documents != true) {
    return;
  }
  data.packing.reset();
  data.isolate_documents.reset();
}

// Keeps the run's layout if `world` ranks can have it, and the same validation samples in any case.
void fit_to_ranks(Config& config, int world) {
  TrainConfig& train = config.train;
  train.eval_samples = train.samples_to_evaluate();
  train.eval_batches.reset();
  train.epochs.reset();  // it was resolved for another batch size
  train.global_batch = train.micro_batch * world * config.parallel.pipeline;
  train.batch_schedule.clear();
  config.islands.count = 1;
  if (!runs_on(config, world) && !config.choice.pinned.contains("optimizer.shard_group"))
    config.optimizer.shard_group.reset();
  const auto is_of_layout = [](const std::string& key) { return key.starts_with("parallel"); };
  if (!runs_on(config, world) && std::ranges::none_of(config.choice.pinned, is_of_layout))
    config.parallel = {};
}

void show_losses(Console& console, const RankSetup& setup, const Stage& stage,
                 const FrozenWeights& weights, ResumeSource::LoadedWeights& found) {
  const Config& config = setup.config;
  const Mesh& mesh = stage.context().mesh;
  std::optional<Reference>& reference = found.reference;
  if (reference) {
    ReferencePass pass(evaluation_shape(config, mesh), mesh, reference->log_probs);
    pass.add(setup.data.validation(), config.train.samples_to_evaluate());
    complete_reference(pass, *reference, config, stage, weights, found.saved);
  }
  const auto evaluate = [&](BatchLoader& loader) {
    return run_evaluation(stage, loader.next(/*step=*/0));
  };
  for (const ValidationSet& set : setup.data.validation()) {
    const std::optional<EvalRecord> record =
        validate(set, config, reference ? &reference->log_probs : nullptr,
                 found.saved.manifest.step, mesh, evaluate);
    if (mesh.rank() == 0 && record) console.show_eval(*record, /*decimals=*/6);
  }
}

void evaluate_as_rank(const RankSetup& setup, Job& job) {
  if (setup.data.validation().empty()) {
    throw InputError("data.split (", setup.config.data.split.text(),
                     ") leaves nothing for validation; set data.split=98,2 or data.validation");
  }
  ResumeSource resume(setup);
  if (setup.environment.rank == 0 && !resume.has_weights()) {
    throw InputError("there are no weights to evaluate: output ('", setup.config.output,
                     "') has no checkpoint. Set output, checkpoint.from or model.pretrained");
  }
  job.connect(setup.device);
  const Mesh& mesh = job.mesh();
  resume.broadcast(mesh);

  EngineOptions options = setup.engine_options();
  const auto verifier = make_kernel_verifier(options.kernels, mesh.device(), mesh.notifier());
  options.kernels = options.kernels.with(verifier.get());
  GlobalMemoryBuffer scratch(mesh.device());
  ParameterSet parameters(ParameterSet::Use::inference);
  const Stage stage(define_transformer(setup.config.architecture(), mesh, setup.config.train.loss),
                    options.parallel, options.context(mesh, parameters, scratch));
  const bool is_sharded = shards_weights(setup.config, mesh.topology());
  const DistributedDataParallel weights(
      parameters, mesh,
      {.dtype = options.dtype,
       .seed = std::nullopt,
       .sharding = is_sharded ? Sharding::weights : Sharding::none,
       .overlap = options.parallel.overlap,
       .kernels = options.kernels});
  Console console(std::cout, 0);
  const auto warn = [&](const SkippedCheckpoint& skipped) {
    if (mesh.rank() == 0) console.show("warning", skipped.text());
  };
  ResumeSource::LoadedWeights found = resume.load_weights(mesh, weights.frozen(), warn);
  if (mesh.rank() == 0) {
    show_weights(console, found);
    show_other_samples(console, setup);
  }

  job.end_start_up();
  show_losses(console, setup, stage, weights.frozen(), found);
  job.finish(0);
}

}  // namespace

Config config_to_evaluate(const std::filesystem::path& source,
                          const std::vector<std::string>& overrides, int world) {
  const bool is_checkpoint = ModelSource::at(source, "RUN").kind == ModelSource::Kind::checkpoint;
  const std::filesystem::path run = enclosing_run(source).value_or(source);
  const std::string checkpoint = absolute(source);
  std::vector<std::string> words;
  words.reserve(kStartingKeys.size() + 1);
  for (const char* key : kStartingKeys) words.push_back(concat(key, "=null"));
  words.emplace_back(R"(checkpoint.restore=["weights","optimizer","step","data"])");
  const Config runs = load_config(run / kRunConfigName, words);
  words.insert(words.end(), overrides.begin(), overrides.end());
  Config config = load_config(run / kRunConfigName, words);
  if (config.output != runs.output)
    throw InputError("output: braid eval has been given a run already, '", run.string(), "'");
  config.output = run;
  enter_directory_of(runs, config);
  if (is_checkpoint) {
    config.output = std::filesystem::path(config.output) / kMetricsName;  // which has no checkpoint
    config.checkpoint = {.from = checkpoint};
  }
  cut_other_sets_by_their_kind(config);
  fit_to_ranks(config, world);
  return config;
}

void evaluate_saved_weights(Config config, const RankEnvironment& environment) {
  // An FP8 run evaluates in bf16, which needs no card with FP8.
  if (config.train.precision == Precision::fp8) config.train.precision = Precision::bf16;
  config.islands.count = 1;  // there is one set of weights
  config.health.drills.clear();
  Job job(environment, config);
  job.guard([&] {
    evaluate_as_rank(RankSetup(with_inputs_ready(config, job.starting_rank(), Weights::loaded),
                               environment, job.topology()),
                     job);
  });
}

}  // namespace braid
