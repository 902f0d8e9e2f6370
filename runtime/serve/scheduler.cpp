#include "runtime/serve/scheduler.h"

#include "kernels/cpu/tasks.h"

namespace braid {
namespace {

struct ModelPass {
  std::vector<Generation*> generations;
  std::vector<Decoder::TokenChunk> chunks;
};

void run_pass(Decoder& decoder, const ModelPass& pass) {
  std::vector<int64_t> rows(pass.chunks.size());
  std::ranges::transform(pass.chunks, rows.begin(), &Decoder::TokenChunk::rows);
  const std::vector<at::Tensor> logits = decoder.extend(pass.chunks).split_with_sizes(rows);
  cpu::parallel_tasks(std::ssize(rows), [&]() -> cpu::Worker {
    return [&](int64_t i) { pass.generations[i]->advance(pass.chunks[i], logits[i]); };
  });
}

int64_t uncomputed_tokens(const TaskBatcher::Call* call) {
  const auto* const generation = std::get_if<Generation>(&call->request.work);
  return generation != nullptr ? generation->uncomputed()
                               : std::ssize(std::get<TokenIds>(call->request.work));
}

void emit_output(TaskBatcher::Call* call) {
  auto* const generation = std::get_if<Generation>(&call->request.work);
  if (generation == nullptr) return;
  const auto& listener = call->request.listener;
  const bool is_done = generation->uncomputed() == 0;
  if (listener && (is_done || generation->has_new_tokens()))
    listener(generation->take_completion());
  if (is_done) call->result = listener ? Completion() : generation->take_completion();
}

}  // namespace

std::vector<int64_t> schedule_tokens(const std::vector<int64_t>& uncomputed, int64_t token_budget) {
  std::vector<int64_t> counts(uncomputed.size());
  std::multimap<int64_t, size_t> by_length;
  for (size_t i = 0; i < uncomputed.size(); ++i) by_length.emplace(uncomputed[i], i);
  const int64_t for_the_oldest = token_budget / 2;
  for (const auto& [length, i] : by_length) {
    if (length > 1 && token_budget - length < for_the_oldest) break;
    counts[i] = length;
    if (length > 1) token_budget -= length;
  }
  for (size_t i = 0; i < uncomputed.size(); ++i) {
    const int64_t more = std::min(uncomputed[i] - counts[i], token_budget);
    counts[i] += more;
    token_budget -= more;
  }
  return counts;
}

void step_batch(const std::vector<TaskBatcher::Call*>& batch, int64_t token_budget) {
  std::vector<int64_t> uncomputed(batch.size());
  std::ranges::transform(batch, uncomputed.begin(), uncomputed_tokens);
  const std::vector<int64_t> counts = schedule_tokens(uncomputed, token_budget);
  std::map<Decoder*, ModelPass> passes;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (counts[i] == 0) continue;
    PromptTask& task = batch[i]->request;
    Decoder& decoder = task.model->decoder;
    if (auto* const generation = std::get_if<Generation>(&task.work)) {
      passes[&decoder].generations.push_back(generation);
      passes[&decoder].chunks.push_back(generation->chunk(counts[i]));
    } else {
      batch[i]->result = measure_saliency(decoder, std::get<TokenIds>(task.work));
    }
  }
  for (const auto& [decoder, pass] : passes) run_pass(*decoder, pass);
  std::ranges::for_each(batch, emit_output);
}

}  // namespace braid
