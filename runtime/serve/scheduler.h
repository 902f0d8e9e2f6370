#pragma once

#include <variant>

#include "runtime/serve/batcher.h"
#include "runtime/serve/generation.h"
#include "runtime/serve/saliency.h"
#include "runtime/serve/served_model.h"

namespace braid {

// One prompt of a request: a generation, or tokens whose saliency is wanted.
struct PromptTask {
  std::shared_ptr<ServedModel> model;
  std::variant<Generation, TokenIds> work;

  // If set, it receives the deltas on the batcher's thread, and the result is left empty.
  std::function<void(Completion part)> listener;
};

using TaskResult = std::variant<Completion, Saliency>;
using TaskBatcher = Batcher<PromptTask, TaskResult>;

// One step of continuous batching with chunked prefill: one forward pass per model in the batch.
// Each decoding sequence gets a token. Prefills share `token_budget`, which bounds the step's
// memory and its delay to the others. A saliency cannot be chunked, and may exceed the budget.
void step_batch(const std::vector<TaskBatcher::Call*>& batch, int64_t token_budget);

// How many `uncomputed` tokens each sequence, oldest first, runs this step. A decode always runs.
// Up to half of the budget goes to the shortest prompts, so that they do not wait for long ones,
// and the rest to the oldest.
std::vector<int64_t> schedule_tokens(const std::vector<int64_t>& uncomputed, int64_t token_budget);

}  // namespace braid
