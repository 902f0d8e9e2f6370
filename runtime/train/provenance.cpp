#include "runtime/train/provenance.h"

#include "parallel/comm/gather.h"
#include "runtime/checkpoint/catalog.h"
#include "runtime/checkpoint/untrusted_json.h"
#include "runtime/config/keys.h"
#include "runtime/sources/saved_model.h"
#include "runtime/sources/weights_checksum.h"

namespace braid {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Provenance, pretrained, pretrained_files, branch,
                                                branch_step, restore, init_std, adapter)

namespace {

Provenance of_config_json(const SortedJson& config) {
  const auto text = [&](const char* pointer) {
    const SortedJson value = config.value(SortedJson::json_pointer(pointer), SortedJson());
    return value.is_string() ? value.get<std::string>() : "";
  };
  return {.pretrained = {text("/model/pretrained")},
          .branch = {text("/checkpoint/from")},
          .restore = config.value("/checkpoint/restore"_json_pointer, SortedJson()).dump(),
          .init_std = config.at("model").at("init_std")};
}

template <class... Parts>
InputError another_run(const Config& config, const char* key, const Parts&... how_it_began) {
  return InputError(key, " would be ignored: the run in '", config.output, "' began ",
                    how_it_began...,
                    ". For a new run, set another output; to go on with this one, ", "put ", key,
                    " back as it was");
}

bool is_same_place(const std::string& one, const std::string& other) {
  std::error_code ignored;
  return valid_utf8(one) == other || std::filesystem::equivalent(one, other, ignored);
}

// The checksum of the checkpoint at `path`, or of that step in the run there. Empty if none.
std::string checksum_at(const std::filesystem::path& path, int64_t step) {
  const std::filesystem::path in_run = Catalog(path).folder_of(step);
  for (const std::filesystem::path& folder : {path, in_run, path / in_run.filename()}) {
    if (std::string checksum = checksum_of_checkpoint_in(folder); !checksum.empty())
      return checksum;
  }
  return "";
}

}  // namespace

Provenance Provenance::of(const Config& config) {
  return of_config_json(SortedJson::parse(json_text(config_json(config))));
}

Provenance Provenance::of(const Manifest& manifest) {
  const Json both{{"config", manifest.config}, {"state", manifest.state}};
  return read_untrusted(manifest.index.source, json_text(both), [](const SortedJson& json) {
    const SortedJson& state = json.at("state");
    return state.contains("provenance") ? state.at("provenance").get<Provenance>()
                                        : of_config_json(json.at("config"));
  });
}

Json Provenance::json() const { return SortedJson(*this); }

void Provenance::identify_pretrained(const Config& config, const Mesh& mesh) {
  const std::string name = config.model.pretrained.value_or("");
  const std::string folder = config.folder_of(name);
  if (mesh.rank() == 0) pretrained_files = pretrained_stamp(folder);
  pretrained = {valid_utf8(name), pretrained_checksum(folder, mesh)};
}

void Provenance::identify_adapter(const Config& config) {
  if (const std::optional<std::string>& from = config.model.tuning.lora.from)
    adapter = {valid_utf8(*from), adapter_checksum(config.folder_of(*from))};
}

void Provenance::confirm(const Config& config, const Mesh& mesh) {
  if (config.model.pretrained) confirm_pretrained(*config.model.pretrained, config, mesh);
  if (mesh.rank() != 0) return;
  if (const auto& from = config.model.tuning.lora.from) confirm_adapter(*from, config);
  if (config.checkpoint.from) confirm_branch(*config.checkpoint.from, config);
  if (pretrained.path.empty() && branch.path.empty() && init_std != of(config).init_std)
    throw another_run(config, "model.init_std", "with ", init_std);
}

void Provenance::confirm_pretrained(const std::string& name, const Config& config,
                                    const Mesh& mesh) {
  if (pretrained.path.empty()) throw another_run(config, "model.pretrained", "without one");
  if (name == pretrained.path && is_pinned(name)) return;
  const std::string folder = config.folder_of(name);
  const bool has_same_name = is_same_place(folder, pretrained.path);
  bool is_settled = false;
  if (mesh.rank() == 0) {
    const std::string stamp = pretrained_stamp(folder);
    // The original folder may be gone, but a new one without weights is a mistake.
    if (stamp.empty() && !has_same_name) SavedModel::open_hugging_face(folder);
    const bool was_unread = has_same_name && pretrained.checksum.empty() && !branch.path.empty();
    is_settled = stamp.empty() || stamp == pretrained_files || was_unread;
  }
  const auto from_rank_zero = [&](bool own) {
    return HostAllGather::of(mesh.world(), mesh.device(), own).read<bool>().front();
  };
  if (from_rank_zero(is_settled)) return;
  Weights then = pretrained;
  if (then.checksum.empty() && !from_rank_zero(has_same_name))
    then.checksum = pretrained_checksum(then.path, mesh);
  identify_pretrained(config, mesh);
  if (pretrained.checksum.empty()) {
    if (mesh.rank() == 0 && !has_same_name) SavedModel::open_hugging_face(folder);
    pretrained = then;
  } else if (!then.checksum.empty() && then.checksum != pretrained.checksum) {
    throw another_run(config, "model.pretrained", "from other weights than '", name,
                      "' has: those that were in '", then.path, "'");
  }
}

void Provenance::confirm_adapter(const std::string& from, const Config& config) {
  if (adapter.path.empty()) throw another_run(config, "lora.from", "without one");
  const std::string now = adapter_checksum(config.folder_of(from));
  if (now.empty() || adapter.checksum.empty() ? valid_utf8(from) != adapter.path
                                              : now != adapter.checksum)
    throw another_run(config, "lora.from", "from other weights than '", from,
                      "' has: those that were in '", adapter.path, "'");
  adapter.path = valid_utf8(from);
}

// The checkpoint that it began from may have been pruned since.
void Provenance::confirm_branch(const std::string& from, const Config& config) {
  if (branch.path.empty()) throw another_run(config, "checkpoint.from", "without one");
  const std::string then =
      branch.checksum.empty() ? checksum_at(branch.path, branch_step) : branch.checksum;
  const std::string now = checksum_at(from, branch_step);
  if (now.empty() || then.empty() ? !is_same_place(from, branch.path) : now != then) {
    throw another_run(config, "checkpoint.from", "from a checkpoint of '", branch.path, "' that '",
                      from, "' does not have");
  }
  if (restore != of(config).restore)
    throw another_run(config, "checkpoint.restore", "with ", restore);
  branch.path = valid_utf8(from);
}

}  // namespace braid
