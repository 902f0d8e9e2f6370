#include "runtime/config/loss_checks.h"

#include "utils/error.h"

namespace braid {
namespace {

void check_no_dpo_keys(const DpoConfig& dpo) {
  const DpoConfig unset;
  for (const auto& [key, is_set] :
       {std::pair{"train.dpo_beta", dpo.beta != unset.beta},
        {"train.dpo_loss_type", dpo.loss_type != unset.loss_type},
        {"train.dpo_label_smoothing", dpo.label_smoothing != unset.label_smoothing},
        {"train.dpo_sft_weight", dpo.sft_weight != unset.sft_weight}}) {
    if (is_set)
      throw InputError(key,
                       " would be ignored, since train.loss is next_token; set train.loss=dpo, or "
                       "remove the key");
  }
}

void turn_off_dropout(const char* key, double& rate, const std::set<std::string>& given) {
  if (rate > 0 && given.contains(key)) {
    throw InputError(key, " is ", rate,
                     ", but train.loss dpo compares the model with its reference, "
                     "and dropout would make noise of the difference; set ",
                     key, "=0");
  }
  rate = 0;
}

void keep_pairs_whole(DataConfig& data) {
  if (data.packing == Packing::stream)
    throw InputError(
        "data.packing is stream, but train.loss dpo never cuts a pair; remove the key");
  if (data.isolate_documents == false) {
    throw InputError(
        "data.isolate_documents is false, but under train.loss dpo no answer may see another; "
        "remove the key");
  }
  for (const auto* const entries : {&data.train, &data.validation}) {
    for (const DataEntry& entry : *entries) {
      if (!entry.text_field) continue;
      throw InputError(
          "'", entry.path,
          R"(' has a "text_field", but train.loss dpo reads "prompt", "chosen" and "rejected"; remove it)");
    }
  }
  data.takes_pairs = true;
  data.packing = Packing::whole;
  data.isolate_documents = true;
}

}  // namespace

void resolve_loss(Config& config, const std::set<std::string>& given) {
  const LossConfig& loss = config.train.loss;
  if (loss.kind != LossKind::dpo) return check_no_dpo_keys(loss.dpo);
  if (loss.dpo.loss_type == DpoLossType::ipo && loss.dpo.label_smoothing > 0) {
    throw InputError("train.dpo_label_smoothing is ", loss.dpo.label_smoothing,
                     ", but train.dpo_loss_type ipo has no labels to smooth; remove one of them");
  }
  turn_off_dropout("model.dropout", config.model.dropout, given);
  turn_off_dropout("lora.dropout", config.model.tuning.lora.dropout, given);
  keep_pairs_whole(config.data);
}

}  // namespace braid
