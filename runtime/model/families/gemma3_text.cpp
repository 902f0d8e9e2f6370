#include "runtime/model/families/family_spec.h"

namespace braid {

FamilySpec gemma2_family();  // NOLINT(readability-redundant-declaration): only in a unity build

FamilySpec gemma3_text_family() {
  FamilySpec family = gemma2_family();
  family.name = "gemma3_text";
  family.class_name = "Gemma3ForCausalLM";
  family.traits.qk_norm = QkNormKind::each_head;
  family.defaults = {.rope_theta = 1e6,
                     .local_rope_theta = 1e4,
                     .tie_embeddings = true,
                     .sliding_window = 4096,
                     .full_attention_period = 6};
  family.map_keys({{"vocab_size", "vocab", 262208},
                   {"max_position_embeddings", "positions", 131072},
                   {"final_logit_softcapping", "logit_soft_cap", nullptr}});
  family.unmap_key("attn_logit_softcapping");  // transformers reads it, and does not apply it
  family.normalize = [](HubConfig& config) {
    config.default_layer_types([&](int64_t layer) {
      return (layer + 1) % config.positive_integer("sliding_window_pattern", 6) != 0;
    });
  };
  family.wrapper = {.model_type = "gemma3",
                    .class_name = "Gemma3ForConditionalGeneration",
                    .older_prefix = "language_model.model.",
                    .prefix = "model.language_model.",
                    .carried = {"vision_tower", "multi_modal_projector"},
                    .unused_keys = {"final_logit_softcapping"}};
  return family;
}

}  // namespace braid
