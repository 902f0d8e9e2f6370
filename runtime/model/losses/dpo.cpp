#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/log_sigmoid.h>
#include <ATen/ops/stack.h>

#include "runtime/model/losses/losses.h"

namespace braid {
namespace {

// The first statistics. The metrics' sums follow.
enum Statistic : uint8_t { kPairs, kPairLoss, kChosenTokens, kChosenLogProb, kFirstMetric };

// Double [pairs, 2], with the chosen answer first.
struct Answers {
  at::Tensor log_probs;
  at::Tensor lengths;
  at::Tensor log_ratios;  // the policy's log-probabilities minus the reference's

  // Bool [pairs]: false for the pairs that only fill a batch.
  at::Tensor is_real() const { return lengths.sum(1).gt(0); }
};

at::Tensor chosen(const at::Tensor& both) { return both.select(1, 0); }
at::Tensor rejected(const at::Tensor& both) { return both.select(1, 1); }

const PackedPairs& pairs_of(const Batch& batch) {
  if (!batch.pairs) throw std::invalid_argument("DPO needs a batch of preference pairs");
  return *batch.pairs;
}

// Sums in double and without atomics, since a margin is a small difference of long sums.
Answers sum_answers(const at::Tensor& log_probs, const Batch& batch, const Communicator& context) {
  const PackedPairs& pairs = pairs_of(batch);
  const at::Tensor ids = pairs.sequence_ids.flatten();
  const at::Tensor is_answer = at::arange(pairs.sequences(), ids.options())
                                   .unsqueeze(1)
                                   .eq(ids)
                                   .logical_and_(batch.labels.flatten().ge(0));
  const at::Tensor sums =
      at::stack({log_probs.where(is_answer, 0).sum(1, /*keepdim=*/false, at::kDouble),
                 is_answer.sum(1, /*keepdim=*/false, at::kDouble)})
          .view({2, -1, 2});
  context.all_reduce(sums).wait();
  return {sums[0], sums[1], sums[0].sub(pairs.reference)};
}

class DpoLoss final : public Loss {
 public:
  explicit DpoLoss(const DpoConfig& config) : config_(config) {}

  Result compute(const at::Tensor& log_probs, const Batch& batch, const Mesh& mesh) const override {
    const PackedPairs& pairs = pairs_of(batch);
    const Answers answers = sum_answers(log_probs, batch, mesh.context());
    if (mesh.tensor().rank() == 0 && mesh.context().rank() == 0) {
      pairs.log_probs.copy_(answers.log_probs);
      pairs.answer_lengths.copy_(answers.lengths);
    }
    const PairLosses losses = pair_losses(answers);
    const at::Tensor value = losses.values.sum().div_(pairs.pair_count);
    const at::Tensor weights = losses.gradients.div(pairs.pair_count).neg_();
    if (config_.sft_weight > 0) {
      value.sub_(chosen(answers.log_probs).sum().div_(pairs.chosen_count), config_.sft_weight);
      chosen(weights).add_(pairs.chosen_count.reciprocal(), config_.sft_weight);
    }
    if (mesh.context().rank() > 0) value.zero_();  // they all have the same
    const at::Tensor with_padding = at::constant_pad_nd(weights.flatten().to(at::kFloat), {0, 1});
    return {value.to(at::kFloat), with_padding.index_select(0, pairs.sequence_ids.flatten())};
  }

  at::Tensor statistics(std::span<const Batch> batches) const override {
    const auto of_all = [&](at::Tensor PackedPairs::* field) {
      std::vector<at::Tensor> parts;
      for (const Batch& batch : batches) parts.push_back(pairs_of(batch).*field);
      return at::cat(parts);
    };
    const at::Tensor log_probs = of_all(&PackedPairs::log_probs);
    const Answers answers{log_probs, of_all(&PackedPairs::answer_lengths),
                          log_probs.sub(of_all(&PackedPairs::reference))};
    const at::Tensor rewards = answers.log_ratios.mul(config_.beta);
    const at::Tensor margins = chosen(rewards).sub(rejected(rewards));
    const at::Tensor is_real = answers.is_real();
    return at::stack({is_real.to(at::kDouble), pair_losses(answers).values, chosen(answers.lengths),
                      chosen(log_probs), chosen(rewards), rejected(rewards), margins,
                      margins.gt(0).to(at::kDouble), chosen(log_probs), rejected(log_probs)})
        .where(is_real, 0)
        .sum(1);
  }

  Summary summarize(std::span<const double> statistics) const override {
    const double pairs = statistics[kPairs];
    const double sft_loss = -statistics[kChosenLogProb] / std::max(statistics[kChosenTokens], 1.0);
    Summary summary{statistics[kPairLoss] / pairs + config_.sft_weight * sft_loss,
                    static_cast<int64_t>(pairs)};
    for (size_t i = kFirstMetric; const std::string& name : metric_names())
      summary.metrics.push_back({name, statistics[i++] / pairs});
    return summary;
  }

  // TRL's.
  std::vector<std::string> metric_names() const override {
    return {"rewards/chosen",     "rewards/rejected", "rewards/margins",
            "rewards/accuracies", "logps/chosen",     "logps/rejected"};
  }

 private:
  struct PairLosses {
    at::Tensor values;     // [pairs]
    at::Tensor gradients;  // [pairs, 2]: by the answers' log-probabilities
  };

  // Each kind is a function of one margin, which is linear in the two log-ratios.
  PairLosses pair_losses(const Answers& answers) const {
    const bool is_ipo = config_.loss_type == DpoLossType::ipo;
    const at::Tensor factors = is_ipo ? answers.lengths.clamp_min(1).reciprocal_()
                                      : at::full_like(answers.lengths, config_.beta);
    rejected(factors).neg_();
    const at::Tensor margins = answers.log_ratios.mul(factors).sum(1);
    const auto [values, slopes] = is_ipo ? squared_error(margins) : logistic_loss(margins);
    return {values.where(answers.is_real(), 0), factors.mul_(slopes.unsqueeze(1))};
  }

  // These two return the loss and its derivative. IPO (Azar et al., 2023) pulls the margin to a
  // target.
  std::pair<at::Tensor, at::Tensor> squared_error(const at::Tensor& margins) const {
    const at::Tensor errors = margins.sub(0.5 / config_.beta);
    return {errors.square(), errors.mul(2)};
  }

  // Conservative DPO gives the flipped label a weight of label_smoothing. Robust DPO (Chowdhury et
  // al., 2024) gives it a negative one, which cancels labels that were flipped at that rate.
  std::pair<at::Tensor, at::Tensor> logistic_loss(const at::Tensor& margins) const {
    const double noise = config_.label_smoothing;
    const double flipped =
        config_.loss_type == DpoLossType::robust ? -noise / (1 - 2 * noise) : noise;
    return {margins.mul(flipped).sub_(at::log_sigmoid(margins)),
            margins.neg().sigmoid_().neg_().add_(flipped)};
  }

  DpoConfig config_;
};

}  // namespace

std::shared_ptr<const Loss> dpo_loss(const DpoConfig& config) {
  return std::make_shared<DpoLoss>(config);
}

}  // namespace braid
