#include "runtime/notices.h"

#include "kernels/attention.h"
#include "runtime/hugging_face/model_config.h"
#include "runtime/launch/device.h"
#include "utils/gpu.h"

namespace braid {

std::vector<std::string> notices_about(const Setup& setup, const Origin& origin,
                                       const Start& start) {
  const Config& config = setup.config;
  const Architecture model = config.architecture();
  std::vector<std::string> notices = config.notices;
  if (!start.tokenizer.has_vocabulary()) {
    notices.emplace_back(
        "the weights came without a tokenizer, so an export will have none; model.tokenizer can "
        "give one");
  }
  if (!start.tokenizer.is_of_bytes(model.vocab)) {
    notices.emplace_back(
        "data.train is read as a token for each byte, and not through the model's tokenizer");
  }
  if (const std::optional<std::string> obstacle = export_obstacle(config.model)) {
    notices.push_back("this model cannot be exported: " + *obstacle);
  }
  if (const std::optional<std::string> unused = origin.notice()) notices.push_back(*unused);
  if (!setup.device.is_cuda()) return notices;
  if (ranks_share_gpus(setup.environment)) {
    notices.push_back(concat(setup.environment.local_world, " ranks share ",
                             counted(gpu_count(), "GPU"), ", which is right but slow"));
  }
  if (!gpu_fuses_attention(setup.engine_options().dtype, model.head_dim, model.sequence_length)) {
    notices.emplace_back(
        "attention is not fused: that needs bf16, and a model.head_dim of 8, 16, ... or 128");
  }
  return notices;
}

}  // namespace braid
