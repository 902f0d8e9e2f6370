#include "runtime/origin.h"

#include "runtime/checkpoint/catalog.h"
#include "runtime/config/keys.h"
#include "utils/host.h"

namespace braid {
namespace {

Position first_position(const Setup& setup) {
  return {.sequence_length = setup.config.data.sequence_length,
          .corpus_tokens = setup.samples.training.token_count(),
          .ranks = setup.topology.world()};
}

// Those of the config, and two that no key shows.
std::vector<Change> changes_since(const Manifest& manifest, const Position& then,
                                  const Setup& setup) {
  std::vector<Change> changes = config_changes(manifest.config, setup.config);
  const Position now = first_position(setup);
  if (then.ranks != now.ranks) changes.push_back({"ranks", then.ranks, now.ranks});
  if (then.corpus_tokens != now.corpus_tokens) {
    changes.push_back({"training tokens", then.corpus_tokens, now.corpus_tokens});
  }
  return changes;
}

void check_folders(const Config& config) {
  if (const std::optional<std::filesystem::path> run = run_that_holds(config.output)) {
    throw InputError("output: '", config.output, "' lies among the checkpoints of the run in '",
                     run->string(),
                     "'. To continue that run, set output to it; to branch from a checkpoint, set "
                     "checkpoint.from");
  }
  const std::optional<std::string>& from = config.checkpoint.from;
  std::error_code ignored;
  if (from && equivalent(run_that_holds(*from).value_or(""), config.output, ignored)) {
    throw InputError("checkpoint.from: '", *from,
                     "' belongs to output itself, which always goes on from its "
                     "newest checkpoint. To go back to this one, set another output");
  }
}

}  // namespace

Origin::Origin(const Setup& setup) : setup_(setup) {
  if (setup.environment.rank != 0) return;
  check_folders(setup.config);
  look();
  check_before_loading();
}

void Origin::look() {
  own_ = Source::of_run(setup_.config.output);
  if (const std::optional<std::string>& from = setup_.config.checkpoint.from; from && !is_own()) {
    branch_ = Source::at(*from, "checkpoint.from");
    if (branch_.kind == Source::Kind::hugging_face) {
      throw InputError("checkpoint.from: '", *from,
                       "' is a Hugging Face folder; give it as model.pretrained");
    }
  }
}

void Origin::check_before_loading() const {
  const ModelConfig& model = setup_.config.model;
  if (model.pretrained && !has_saved_weights()) {
    SavedModel::open_hugging_face(*model.pretrained);
    if (!model.tokenizer) Tokenizer::in_folder(*model.pretrained);
  }
  if (model.tokenizer && !is_own())
    Tokenizer::chosen(*model.tokenizer, "model.tokenizer", model.vocab);
  for (const std::string& folder : checkpoints().folders) {
    try {
      return check_fit(checkpoints().open(folder));
    } catch (const UnreadableFile&) {
      if (checkpoints().kind != Source::Kind::run) throw;
    }
  }
}

void Origin::agree(const Mesh& mesh) {
  if (mesh.rank() == 0) look();
  own_ = own_.agreed(mesh);
  branch_ = branch_.agreed(mesh);
}

bool Origin::restores(StatePart part) const {
  return is_own() || (!branch_.folders.empty() && setup_.config.checkpoint.restore.contains(part));
}

Source Origin::pretrained() const {
  return {Source::Kind::hugging_face, {setup_.config.model.pretrained.value_or("")}};
}

void Origin::check_fit(const SavedModel& saved) const {
  if (!has_saved_weights()) return;
  const std::vector<Change> changes = shape_changes(saved.model, setup_.config.model);
  if (changes.empty()) return;
  throw InputError("the checkpoint '", saved.folder.string(),
                   "' holds a model of another shape: ", differences_text(changes),
                   ". Give those keys the checkpoint's values",
                   is_own() ? " or, to train another model, set another output" : "");
}

Start Origin::load(const Mesh& mesh, Engine& engine, const Warn& warn) const {
  Start start{first_position(setup_)};
  if (setup_.config.model.pretrained && !has_saved_weights()) {
    const auto import = [&](const SavedModel& saved) {
      TensorReader(saved.manifest.index)
          .read(held_masters(engine.parameters(), engine.optimizer()));
      start.tokenizer = choose_tokenizer(&saved);
    };
    load_newest_intact(pretrained(), mesh, import, warn);
  } else if (!has_saved_weights()) {
    start.tokenizer = choose_tokenizer(nullptr);
  }
  std::vector<PassedOver> damaged;
  if (!checkpoints().folders.empty()) {
    load_newest_intact(
        checkpoints(), mesh, [&](const SavedModel& saved) { restore(saved, engine, start); },
        [&](const PassedOver& passed) { warn(damaged.emplace_back(passed)); });
  }
  for (const PassedOver& passed : damaged) {
    if (start.resumption) start.resumption->passed_over.push_back(passed.text());
    if (is_own() && mesh.rank() == 0) mark_passed_over(passed.folder, passed.reason);
  }
  if (is_own() && mesh.rank() == 0 && start.resumption) mark_intact(start.resumption->folder);
  if (has_weights()) engine.optimizer().publish_masters();
  return start;
}

void Origin::restore(const SavedModel& saved, Engine& engine, Start& start) const {
  const double began = unix_time();
  check_fit(saved);
  const Position then = Position::of(saved.manifest);
  if (restores(StatePart::step)) {
    start.position.step = then.step;
    start.position.tokens_seen = then.tokens_seen;
    start.position.skips_in_a_row = then.skips_in_a_row;
  }
  if (restores(StatePart::data))
    start.position.samples = then.samples_of_length(start.position.sequence_length);
  if (!is_own() && start.position.step >= setup_.config.train.steps) {
    throw InputError(
        "checkpoint.from: '", saved.folder.string(), "' is at step ", then.step,
        ", and train.steps is ", setup_.config.train.steps,
        R"(. Raise train.steps or, to count from 1 again, set checkpoint.restore='["weights"]')");
  }
  TensorReader reader(saved.manifest.index);
  if (restores(StatePart::weights)) {
    reader.read(held_masters(engine.parameters(), engine.optimizer()));
    start.tokenizer = choose_tokenizer(&saved);
  }
  if (restores(StatePart::optimizer))
    reader.read(held_optimizer_state(engine.parameters(), engine.optimizer()));
  start.resumption = {.folder = saved.folder,
                      .is_own = is_own(),
                      .changes = changes_since(saved.manifest, then, setup_),
                      .seconds = unix_time() - began,
                      .bytes_read = reader.bytes_read()};
}

// The one that came with the weights, unless the config names another.
Tokenizer Origin::choose_tokenizer(const SavedModel* weights) const {
  if (setup_.environment.rank != 0) return {};
  const std::optional<std::string>& named = setup_.config.model.tokenizer;
  const bool has_it_already = is_own() && weights != nullptr && weights->model.tokenizer == named;
  if (named && !has_it_already)
    return Tokenizer::chosen(*named, "model.tokenizer", setup_.config.model.vocab);
  if (weights == nullptr) return Tokenizer::of_bytes(setup_.config.model.vocab);
  TensorReader reader(weights->manifest.index);
  return weights->read_tokenizer(reader);
}

std::optional<std::string> Origin::notice() const {
  if (!setup_.config.checkpoint.from || !is_own()) return {};
  return "checkpoint.from is not used, since output has checkpoints of its own";
}

Origin::Found Origin::load_weights(const Mesh& mesh, const HeldTensors& weights,
                                   const Warn& warn) const {
  Found found{};
  const auto read = [&](const SavedModel& saved) {
    check_fit(saved);
    TensorReader(saved.manifest.index).read(weights);
    found = {saved.folder, saved.manifest.step,
             config_changes(saved.manifest.config, setup_.config)};
  };
  load_newest_intact(has_saved_weights() ? checkpoints() : pretrained(), mesh, read, warn);
  return found;
}

}  // namespace braid
