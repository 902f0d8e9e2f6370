#include "runtime/train/resume_source.h"

#include "parallel/comm/gather.h"
#include "runtime/checkpoint/catalog.h"
#include "runtime/config/checks.h"
#include "runtime/hugging_face/data_tokenizer.h"
#include "runtime/hugging_face/import_weights.h"
#include "runtime/model/specs.h"
#include "runtime/snapshot/snapshot_client.h"
#include "runtime/snapshot/snapshot_reader.h"
#include "runtime/sources/adapted_model.h"
#include "runtime/sources/vocabulary_growth.h"
#include "runtime/sources/weights_checksum.h"
#include "utils/files.h"
#include "utils/host.h"

namespace braid {
namespace {

// The config's changes, and those of the world size and the corpus size.
std::vector<Change> changes_since(const Manifest& manifest, const TrainingProgress& saved_progress,
                                  const RankSetup& setup) {
  std::vector<Change> changes = config_changes(manifest.config, setup.config);
  const int64_t ranks = setup.topology.world();
  const int64_t tokens = setup.data.training_tokens();
  if (saved_progress.ranks != ranks) changes.push_back({"ranks", saved_progress.ranks, ranks});
  const int64_t saved_tokens = saved_progress.data.corpus_tokens;
  if (saved_tokens != tokens) changes.push_back({"training tokens", saved_tokens, tokens});
  return changes;
}

// Changed data files are only listed for a finished run; an unfinished one is refused.
void add_changed_files(const TrainingProgress& saved_progress, const Datasets& data,
                       std::vector<Change>& changes) {
  for (const SampleOrder::Source& source : data.training().sources) {
    const Corpus& corpus = source.samples->corpus();
    if (!saved_progress.data.has_had(corpus))
      changes.push_back({corpus.subject(), "as trained on", "other content"});
  }
}

std::vector<double> losses_in(const Manifest& manifest) {
  std::vector<double> losses;
  for (const Json& loss : manifest.state.value("losses", Json::array())) {
    if (loss.is_number()) losses.push_back(loss);
  }
  return losses;
}

void check_folders(const Config& config) {
  if (const std::optional<std::filesystem::path> run = enclosing_run(config.output)) {
    throw InputError("output: '", config.output, "' lies among the checkpoints of the run in '",
                     run->string(),
                     "'. To continue that run, set output to it; to branch from a checkpoint, set "
                     "checkpoint.from");
  }
  const std::optional<std::string>& from = config.checkpoint.from;
  std::error_code ignored;
  if (from && equivalent(enclosing_run(*from).value_or(""), config.output, ignored)) {
    throw InputError("checkpoint.from: '", *from,
                     "' belongs to output itself, which always goes on from its "
                     "newest checkpoint. To go back to this one, set another output");
  }
}

// Nodes may have local copies of the data, which must not differ.
void check_same_data(const Datasets& data, const Mesh& mesh) {
  HostAllGather gathered = HostAllGather::of(mesh.world(), mesh.device(), data.fingerprint());
  const std::span<const uint64_t> all = gathered.read<uint64_t>();
  const auto other = std::ranges::adjacent_find(all, std::not_equal_to());
  if (other == all.end()) return;
  throw InputError("rank ", other - all.begin() + 1,
                   " has other files for data.train or data.validation than rank 0 has. Give every "
                   "machine the same files");
}

// train.epochs was converted to steps assuming this config's batch size and data for all of them.
void check_epochs(const RankSetup& setup, const TrainingProgress& progress, bool is_branch) {
  const TrainConfig& train = setup.config.train;
  if (!train.epochs) return;
  const std::vector<int64_t> taken = progress.data.taken_before(progress.data.samples);
  const std::vector<int64_t>& skips = setup.config.data.skip_steps;
  int64_t done = 0;
  for (int64_t i = 0; i < progress.skipped_batches; ++i)
    done -= train.batches().at(i < std::ssize(skips) ? skips[i] : progress.step);
  for (size_t i = 0; i < taken.size(); ++i)
    done += progress.data.blend.share_of(i) > 0 ? taken[i] : 0;
  const int64_t left =
      steps_for_epochs(setup.config, setup.data.training().per_epoch(), done, progress.step);
  if (left == std::max<int64_t>(train.steps - progress.step, 0)) return;
  throw InputError(
      "train.epochs counts from step 1, in steps of train.global_batch (", train.global_batch,
      train.batch_schedule.empty() ? ")" : ") and train.batch_schedule", ", but the checkpoint's ",
      counted(progress.step, "step"), " took ", counted(done, "sample"), " of this data. For ",
      *train.epochs, " epochs, set train.steps=", progress.step + left,
      is_branch ? R"( or, to count from 1 again, checkpoint.restore='["weights"]')" : "");
}

// A finished run would silently ignore new data.
void check_no_new_data(const RankSetup& setup, const Manifest& manifest,
                       const TrainingProgress& saved_progress) {
  const Config& config = setup.config;
  if (std::ranges::count(config_changes(manifest.config, config), "data.train", &Change::key) == 0)
    return;
  for (const SampleOrder::Source& source : setup.data.training().sources) {
    if (saved_progress.data.has_had(source.samples->corpus())) continue;
    throw InputError(source.samples->corpus().subject(), " would be ignored: the run in '",
                     config.output, "' has done its ", counted(saved_progress.step, "step"),
                     " on other data. For a new run, set another output; to go on with this one, "
                     "raise train.steps");
  }
}

// A run has one curve of losses, and under DPO one reference.
void check_same_loss(const Manifest& manifest, const Config& config) {
  const Json::json_pointer key("/train/loss");
  const Json saved = manifest.config.value(key, config_json({}).at(key));
  if (saved == config_json(config).at(key)) return;
  throw InputError("train.loss: the run in '", config.output, "' has trained with ",
                   json_text(saved),
                   ". To go on from its weights with another loss, set another output, "
                   "checkpoint.from to this run, and checkpoint.restore=weights");
}

// The optimizer has state only for what was trained.
void check_same_trained(const SavedModel& saved, const Config& config, bool is_own) {
  if (trains_same_parameters(saved.model, config.model)) return;
  std::vector<Change> changes = config_changes(config_json({.model = saved.model}), config);
  std::erase_if(changes, [](const Change& change) {
    return !contains_any(change.key, {"lora.", "model.freeze", "model.trainable_tokens"});
  });
  throw InputError("the checkpoint '", saved.folder.string(),
                   "' has trained other parameters: ", differences_text(changes),
                   ". To go on from its weights, set ",
                   is_own ? "another output, checkpoint.from to this run, and " : "",
                   "checkpoint.restore=weights");
}

// Reads the frozen weights, and notes those that checkpoints can leave to the base.
void load_frozen(const SavedModel& saved, TensorReader& reader, const Config& config,
                 Engine& engine, InitialState& start) {
  reader.read(engine.optimizer().model().frozen());
  const Architecture model = config.architecture();
  start.in_base = saved.in_base;
  std::erase_if(start.in_base,
                [&](const std::string& name) { return !model.trainability.is_frozen(name); });
  start.base = saved.base;
  const Share ranks = engine.optimizer().model().mesh().world().share();
  const bool names_base = start.base && !start.in_base.empty();
  start.carried = names_base ? ShardedTensors() : saved.read_carried(reader, ranks);
}

}  // namespace

ResumeSource::ResumeSource(const RankSetup& setup) : setup_(setup) {
  if (setup.environment.rank != 0) return;
  check_folders(setup.config);
  find_checkpoints();
  check_before_loading();
}

void ResumeSource::find_checkpoints() {
  own_ = ModelSource::of_run(setup_.config.output);
  if (const std::optional<std::string>& from = setup_.config.checkpoint.from; from && !is_own()) {
    branch_ = ModelSource::at(*from, "checkpoint.from");
    if (branch_.kind == ModelSource::Kind::hugging_face) {
      throw InputError("checkpoint.from: '", *from,
                       "' is a Hugging Face folder; give it as model.pretrained");
    }
  }
}

void ResumeSource::check_before_loading() const {
  if (setup_.config.model.pretrained && !has_saved_weights()) {
    const SavedModel saved = fitted(pretrained().open(pretrained().folders.front()));
    check_tokenizer(setup_.data, choose_tokenizer(&saved));
  } else if (!has_saved_weights()) {
    check_tokenizer(setup_.data, choose_tokenizer(nullptr));
  }
  const auto check = [&](const SavedModel& stored) {
    const SavedModel saved = fitted(stored);
    if (has_saved_weights()) check_tokenizer(setup_.data, choose_tokenizer(&saved));
  };
  const ModelSource& source = checkpoints();
  if (source.kind == ModelSource::Kind::run) return source.peek(check);
  check(source.open(source.folders.front()));
}

void ResumeSource::broadcast(const Mesh& mesh) {
  if (mesh.rank() == 0) find_checkpoints();
  own_ = own_.broadcast(mesh);
  branch_ = branch_.broadcast(mesh);
  check_same_data(setup_.data, mesh);
}

bool ResumeSource::restores(StatePart part) const {
  return is_own() || (!branch_.folders.empty() && setup_.config.checkpoint.restore.contains(part));
}

void ResumeSource::release_leases() {
  own_.lease.reset();
  branch_.lease.reset();
}

ModelSource ResumeSource::pretrained() const {
  return {ModelSource::Kind::hugging_face,
          {setup_.config.folder_of(setup_.config.model.pretrained.value_or(""))}};
}

// Grows the vocabulary of other weights. The run's own checkpoints already have its size.
SavedModel ResumeSource::resized(const SavedModel& saved) const {
  return is_own() ? saved : resized_for(saved, setup_.config.model);
}

// A branch that goes on with its parent's optimizer and step goes on with its reference too.
std::optional<Reference> ResumeSource::inherited_reference(const SavedModel& saved,
                                                           TensorReader& reader) const {
  const bool goes_on = restores(StatePart::optimizer) && restores(StatePart::step);
  if (!goes_on || !setup_.config.train.loss.takes_pairs()) return {};
  return Reference::read(saved.manifest, reader);
}

Reference ResumeSource::new_reference(const InitialState& start) const {
  if (setup_.environment.rank != 0) return {.is_loaded = true};
  std::optional<std::filesystem::path> parent;
  if (has_saved_weights() && start.resume_info) parent = start.resume_info->folder;
  return {.model = ReferenceModel::of_new_run(setup_.config, start.provenance, parent),
          .is_loaded = true};
}

// With all of the job's parameters, if its weights are to be loaded.
SavedModel ResumeSource::fitted(const SavedModel& saved) const {
  if (saved.is_checkpoint() && !has_saved_weights()) return saved;
  check_fit(resized(saved));
  return adapted_for(resized(with_base(saved, base_place())), setup_.config);
}

void ResumeSource::check_fit(const SavedModel& saved) const {
  if (!has_saved_weights()) return;
  const std::vector<Change> changes = shape_changes(saved.model, setup_.config.model);
  if (changes.empty()) {
    if (restores(StatePart::optimizer)) check_same_trained(saved, setup_.config, is_own());
    return;
  }
  throw InputError("the checkpoint '", saved.folder.string(),
                   "' holds a model of another shape: ", differences_text(changes),
                   ". Give those keys the checkpoint's values",
                   is_own() ? " or, to train another model, set another output" : "");
}

std::optional<InitialState> ResumeSource::load(const Mesh& mesh, Engine& engine, Islands& islands,
                                               const WarnOfSkip& warn) {
  const FlightRecorder::Task task(mesh.flight_recorder(), "loading the state to start from");
  const Config& config = setup_.config;
  InitialState start{
      .progress = {.ranks = setup_.topology.world(), .data = DataPosition::first(setup_.data)},
      .has_weights = has_weights(),
      .provenance = Provenance::of(config)};
  if (snapshots_.empty()) {
    load_from_disk(mesh, engine, islands, start, warn);
  } else if (!load_snapshot(mesh, engine, islands, start, warn)) {
    return {};
  }
  release_leases();
  if (start.base && has_saved_weights()) verify_base(*start.base, base_place(), mesh);
  if (is_own()) start.provenance.confirm(config, mesh);
  if (!is_own() && mesh.rank() == 0) start.provenance.identify_adapter(config);
  if (config.train.loss.takes_pairs() && !start.reference) start.reference = new_reference(start);
  if (start.resume_info) start.resume_info->skipped = skipped_;
  if (has_weights()) engine.optimizer().publish_masters();
  islands.resume(start.progress);
  return start;
}

bool ResumeSource::load_snapshot(const Mesh& mesh, Engine& engine, Islands& islands,
                                 InitialState& start, const WarnOfSkip& warn) {
  const SnapshotSource& source = snapshots_.front();
  const std::string name = snapshot_name(source.id);
  std::string reason;
  try {
    Manifest manifest =
        open_snapshot(source, SnapshotLink::read().value_or(SnapshotLink()), job_key());
    restore(fitted(SavedModel::of_manifest(std::move(manifest), name)), engine, islands, start);
  } catch (const UnreadableFile& error) {
    reason = error.what();
  }
  reason = first_text(mesh.world(), mesh.device(), reason);
  if (!reason.empty()) {
    warn({name, reason});
    skipped_.push_back(SkippedCheckpoint{name, reason}.text());
    snapshots_.pop_front();
    return false;
  }
  start.snapshot = source.id;
  start.parent_checkpoint = branch_.lease;  // the run may have no checkpoint of its own yet
  const int64_t saved = mesh.rank() == 0 ? Catalog(setup_.config.output).newest_step() : 0;
  const int64_t first =
      setup_.config.checkpoint.restore.contains(StatePart::step) ? start.provenance.branch_step : 0;
  ResumeInfo info = start.resume_info.value_or(ResumeInfo());
  info.is_snapshot = true;
  info.has_checkpoint = saved > 0;
  info.step_on_disk = saved > 0 ? saved : first;
  start.resume_info = std::move(info);
  return true;
}

void ResumeSource::import_pretrained(const Mesh& mesh, Engine& engine, InitialState& start,
                                     const WarnOfSkip& warn) const {
  const Config& config = setup_.config;
  start.provenance.identify_pretrained(config, mesh);
  const auto import = [&](SavedModel saved) {
    saved.base = {start.provenance.pretrained.path, absolute(saved.folder),
                  start.provenance.pretrained.checksum, start.provenance.pretrained_files};
    for (const Placement& parameter : logical_parameters({saved.model, 1}))
      saved.in_base.insert(parameter.name);
    saved = fitted(saved);
    TensorReader reader(saved.manifest.index);
    reader.read(master_shards(engine.parameters(), engine.optimizer()));
    load_frozen(saved, reader, config, engine, start);
    start.tokenizer = choose_tokenizer(&saved);
    start.imported_untrained = carried_modules(saved.manifest.index);
  };
  load_newest_intact(pretrained(), mesh, import, warn);
}

void ResumeSource::load_from_disk(const Mesh& mesh, Engine& engine, Islands& islands,
                                  InitialState& start, const WarnOfSkip& warn) {
  const Config& config = setup_.config;
  if (config.model.pretrained && !has_saved_weights()) {
    import_pretrained(mesh, engine, start, warn);
  } else if (!has_saved_weights()) {
    start.tokenizer = choose_tokenizer(nullptr);
  }
  std::vector<SkippedCheckpoint> damaged;
  const auto read = [&](const SavedModel& saved) {
    restore(fitted(saved), engine, islands, start);
  };
  const auto note = [&](const SkippedCheckpoint& skipped) { warn(damaged.emplace_back(skipped)); };
  if (!checkpoints().folders.empty()) load_newest_intact(checkpoints(), mesh, read, note);
  for (const SkippedCheckpoint& skipped : damaged) {
    skipped_.push_back(skipped.text());
    if (is_own() && mesh.rank() == 0) mark_corrupt(skipped.folder, skipped.reason);
  }
  if (is_own() && mesh.rank() == 0 && start.resume_info) mark_intact(start.resume_info->folder);
}

void ResumeSource::restore_progress(const SavedModel& saved, const TrainingProgress& saved_progress,
                                    TrainingProgress& progress) const {
  if (restores(StatePart::step)) {
    progress.step = saved_progress.step;
    progress.last_outer_sync = saved_progress.last_outer_sync;
    progress.tokens_seen = saved_progress.tokens_seen;
    progress.skips_in_a_row = saved_progress.skips_in_a_row;
  }
  const TrainConfig& train = setup_.config.train;
  const bool is_finished = progress.step >= train.steps;
  if (!is_own() && is_finished) {
    throw InputError(
        "checkpoint.from: '", saved.folder.string(), "' is at step ", saved_progress.step,
        ", and train.steps is ", train.steps,
        R"(. Raise train.steps or, to count from 1 again, set checkpoint.restore='["weights"]')");
  }
  if (is_finished) check_no_new_data(setup_, saved.manifest, saved_progress);
  if (is_finished && !train.epochs) return;  // even if its data files have changed
  if (restores(StatePart::data)) progress.data = saved_progress.data.migrated_to(setup_.data);
  if (restores(StatePart::data) && restores(StatePart::step))
    progress.skipped_batches = saved_progress.skipped_batches;
  check_epochs(setup_, progress, !is_own());
}

void ResumeSource::restore(const SavedModel& saved, Engine& engine, Islands& islands,
                           InitialState& start) const {
  const double began = unix_time();
  const TrainingProgress saved_progress = TrainingProgress::of(saved.manifest);
  if (is_own()) check_same_loss(saved.manifest, setup_.config);
  restore_progress(saved, saved_progress, start.progress);
  std::vector<Change> changes = changes_since(saved.manifest, saved_progress, setup_);
  const bool is_new_optimizer = std::ranges::count(changes, "optimizer.name", &Change::key) > 0;
  TensorReader reader(saved.manifest.index);
  if (restores(StatePart::weights)) {  // first, since an island then loads its own buffers
    load_frozen(saved, reader, setup_.config, engine, start);
    start.tokenizer = choose_tokenizer(&saved);
  }
  if (restores(StatePart::optimizer)) {
    islands.restore(saved.manifest.index, reader, saved_progress.islands, start.progress,
                    is_new_optimizer ? SavedOptimizer::other : SavedOptimizer::same);
  } else if (restores(StatePart::weights)) {
    reader.read(master_shards(engine.parameters(), engine.optimizer()));
  }
  start.reference = inherited_reference(saved, reader);
  if (is_own()) {
    start.provenance = Provenance::of(saved.manifest);
  } else if (setup_.environment.rank == 0) {
    start.provenance.branch.checksum = checkpoint_checksum(saved.manifest);
    start.provenance.branch_step = saved.manifest.step;
    start.parent_checkpoint = CheckpointLease::to_read(saved.folder);
  }
  if (start.progress.step >= setup_.config.train.steps)
    add_changed_files(saved_progress, setup_.data, changes);
  const bool has_same_data = std::ranges::count(changes, "data.train", &Change::key) == 0;
  if (is_own() || (setup_.config.checkpoint.restore == all_state_parts() && has_same_data))
    start.losses = losses_in(saved.manifest);
  start.resume_info = {.folder = saved.folder,
                       .is_own = is_own(),
                       .changes = changes,
                       .seconds = unix_time() - began,
                       .bytes_read = reader.bytes_read(),
                       .resets_optimizer = is_new_optimizer && restores(StatePart::optimizer)};
}

Tokenizer ResumeSource::choose_tokenizer(const SavedModel* weights) const {
  if (setup_.environment.rank != 0) return {};
  const Config& config = setup_.config;
  const ModelConfig& model = config.model;
  Tokenizer chosen;
  if (model.tokenizer) {
    const std::string folder = config.folder_of(*model.tokenizer);
    const bool outlives_it = is_own() && weights != nullptr &&
                             weights->model.tokenizer == model.tokenizer && !is_present(folder);
    if (!outlives_it) chosen = Tokenizer::chosen(folder, "model.tokenizer");
    if (is_own())
      chosen.check_fit(model.vocab, concat("model.tokenizer: '", *model.tokenizer, "'"));
  }
  if (weights == nullptr) {
    const Tokenizer of_config =
        model.config ? Tokenizer::with_config(config.folder_of(*model.config)) : Tokenizer();
    return tokenizer_of_run(of_config, chosen, setup_.data, model.vocab);
  }
  TensorReader reader(weights->manifest.index);
  return tokenizer_of_run(weights->read_tokenizer(reader), chosen, setup_.data, std::nullopt);
}

ResumeSource::LoadedWeights ResumeSource::load_weights(const Mesh& mesh,
                                                       const FrozenWeights& weights,
                                                       const WarnOfSkip& warn) {
  LoadedWeights found{};
  Provenance provenance;
  std::optional<BaseModel> base;
  const auto read = [&](const SavedModel& stored) {
    const SavedModel saved = fitted(stored);
    TensorReader reader(saved.manifest.index);
    reader.read(weights);
    base = saved.base;
    if (is_own()) provenance = Provenance::of(saved.manifest);
    found = {saved, config_changes(saved.manifest.config, setup_.config),
             inherited_reference(saved, reader)};
  };
  load_newest_intact(has_saved_weights() ? checkpoints() : pretrained(), mesh, read, warn);
  release_leases();
  if (base) verify_base(*base, base_place(), mesh);
  if (is_own()) provenance.confirm(setup_.config, mesh);
  if (setup_.config.train.loss.takes_pairs() && !found.reference)
    found.reference = Reference{.is_loaded = true};
  return found;
}

}  // namespace braid
