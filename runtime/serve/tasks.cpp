#include "runtime/serve/tasks.h"

#include "kernels/cpu/tasks.h"

namespace braid {
namespace {

struct ModelPass {
  std::vector<Generation*> generations;
  std::vector<Decoder::Piece> pieces;
};

void run_pass(Decoder& decoder, const ModelPass& pass) {
  std::vector<int64_t> rows(pass.pieces.size());
  std::ranges::transform(pass.pieces, rows.begin(), &Decoder::Piece::rows);
  const std::vector<at::Tensor> logits = decoder.extend(pass.pieces).split_with_sizes(rows);
  cpu::share_tasks(std::ssize(rows), [&]() -> cpu::Worker {
    return [&](int64_t i) { pass.generations[i]->advance(pass.pieces[i], logits[i]); };
  });
}

int64_t unread_of(const TaskBatcher::Call* call) {
  const auto* const generation = std::get_if<Generation>(&call->request.work);
  return generation != nullptr ? generation->unread()
                               : std::ssize(std::get<TokenIds>(call->request.work));
}

void hand_over(TaskBatcher::Call* call) {
  auto* const generation = std::get_if<Generation>(&call->request.work);
  if (generation == nullptr) return;
  const auto& listener = call->request.listener;
  const bool is_done = generation->unread() == 0;
  if (listener && (is_done || generation->has_drawn())) listener(generation->take_completion());
  if (is_done) call->result = listener ? Completion() : generation->take_completion();
}

}  // namespace

std::vector<int64_t> share_out_tokens(const std::vector<int64_t>& unread, int64_t prompt_tokens) {
  std::vector<int64_t> counts(unread.size());
  std::multimap<int64_t, size_t> by_length;
  for (size_t i = 0; i < unread.size(); ++i) by_length.emplace(unread[i], i);
  const int64_t for_the_oldest = prompt_tokens / 2;
  for (const auto& [length, i] : by_length) {
    if (length > 1 && prompt_tokens - length < for_the_oldest) break;
    counts[i] = length;
    if (length > 1) prompt_tokens -= length;
  }
  for (size_t i = 0; i < unread.size(); ++i) {
    const int64_t more = std::min(unread[i] - counts[i], prompt_tokens);
    counts[i] += more;
    prompt_tokens -= more;
  }
  return counts;
}

void advance_tasks(const std::vector<TaskBatcher::Call*>& batch, int64_t prompt_tokens) {
  std::vector<int64_t> unread(batch.size());
  std::ranges::transform(batch, unread.begin(), unread_of);
  const std::vector<int64_t> counts = share_out_tokens(unread, prompt_tokens);
  std::map<Decoder*, ModelPass> passes;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (counts[i] == 0) continue;
    PromptTask& task = batch[i]->request;
    Decoder& decoder = task.model->decoder;
    if (auto* const generation = std::get_if<Generation>(&task.work)) {
      passes[&decoder].generations.push_back(generation);
      passes[&decoder].pieces.push_back(generation->piece(counts[i]));
    } else {
      batch[i]->result = measure_saliency(decoder, std::get<TokenIds>(task.work));
    }
  }
  for (const auto& [decoder, pass] : passes) run_pass(*decoder, pass);
  std::ranges::for_each(batch, hand_over);
}

}  // namespace braid
