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

}  // namespace

void advance_tasks(const std::vector<TaskBatcher::Call*>& batch, int64_t prompt_tokens) {
  std::map<Decoder*, ModelPass> passes;
  for (TaskBatcher::Call* const call : batch) {
    Decoder& decoder = call->request.model->decoder;
    if (auto* const generation = std::get_if<Generation>(&call->request.work)) {
      int64_t count = generation->unread();
      if (count > 1) {
        count = std::clamp<int64_t>(prompt_tokens, 0, count);
        prompt_tokens -= count;
      }
      if (count == 0) continue;
      passes[&decoder].generations.push_back(generation);
      passes[&decoder].pieces.push_back(generation->piece(count));
    } else if (prompt_tokens > 0) {
      const TokenIds& tokens = std::get<TokenIds>(call->request.work);
      call->result = measure_saliency(decoder, tokens);
      prompt_tokens -= std::ssize(tokens);
    }
  }
  for (const auto& [decoder, pass] : passes) run_pass(*decoder, pass);
  for (TaskBatcher::Call* const call : batch) {
    auto* const generation = std::get_if<Generation>(&call->request.work);
    if (generation != nullptr && generation->unread() == 0)
      call->result = generation->take_completion();
  }
}

}  // namespace braid
