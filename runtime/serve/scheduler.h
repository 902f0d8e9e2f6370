#pragma once

#include <variant>

#include "runtime/serve/batcher.h"
#include "runtime/serve/generation.h"
#include "runtime/serve/saliency.h"
#include "runtime/serve/served_model.h"

namespace braid {

// One prompt of a request: to be continued, or to have its saliency measured.
struct PromptTask {
  std::shared_ptr<ServedModel> model;
  std::variant<Generation, TokenIds> work;

  // If set, it gets a completion in parts, on the batcher's thread, and the result is left empty.
  std::function<void(Completion part)> listener;
};

using TaskResult = std::variant<Completion, Saliency>;
using TaskBatcher = Batcher<PromptTask, TaskResult>;

// One step of a batch, in one pass of each model that is in it. Every text that is being drawn gets
// a token. Prompts share `token_budget`, which bounds both the step's memory and how
// long a long prompt holds the others up. A saliency cannot be cut, and may overdraw.
void step_batch(const std::vector<TaskBatcher::Call*>& batch, int64_t token_budget);

// How many of its `uncomputed` tokens each text, oldest first, has read in a pass. A lone token is
// always read. Of `token_budget`, up to half go to the shortest prompts, so that they do not wait
// for long ones, and the rest to the oldest.
std::vector<int64_t> schedule_tokens(const std::vector<int64_t>& uncomputed, int64_t token_budget);

}  // namespace braid
