#include "parallel/context/ring_attention.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/logaddexp.h>
#include <ATen/ops/zeros_like.h>

#include "parallel/context/held_batch.h"

namespace braid {
namespace {

at::Tensor part_of(const at::Tensor& tensor, Interval samples, Interval tokens) {
  return tensor.slice(0, samples.begin, samples.end).slice(1, tokens.begin, tokens.end);
}

// Takes attention over further keys into float `output` and its [samples, tokens, heads]
// `log_sum_exp`.
void join_in(const at::Tensor& output, const at::Tensor& log_sum_exp, const Attended& further) {
  const at::Tensor theirs = further.log_sum_exp.transpose(1, 2);
  const at::Tensor share = theirs.sub(log_sum_exp).sigmoid_().unsqueeze(-1);
  const at::Tensor by_head = output.unflatten(2, {log_sum_exp.size(2), -1});
  by_head.lerp_(further.output.to(at::kFloat).reshape(by_head.sizes()), share);
  log_sum_exp.copy_(at::logaddexp(log_sum_exp, theirs));
}

}  // namespace

at::Tensor RingAttention::Meeting::of_queries(const at::Tensor& tensor) const {
  return part_of(tensor, samples, sight.queries);
}

at::Tensor RingAttention::Meeting::of_keys(const at::Tensor& tensor) const {
  return part_of(tensor, samples, sight.keys);
}

Attended RingAttention::forward(const at::Tensor& packed, const Batch& batch) const {
  Arriving keys = send_keys(packed);
  Attended attended = attention_forward(kernels_, packed, heads_, batch.documents);
  if (ring_.size() == 1) return attended;
  const at::Tensor output = attended.output.to(at::kFloat);
  const at::Tensor log_sum_exp = attended.log_sum_exp.transpose(1, 2);
  go_round(std::move(keys), [&](int hops, const at::Tensor& visiting) {
    for (const Meeting& meeting : meetings_after(hops, batch)) {
      join_in(meeting.of_queries(output), meeting.of_queries(log_sum_exp),
              attend_across(kernels_for(batch), crossing_of(meeting, packed, visiting), heads_));
    }
  });
  attended.output = output.to(packed.scalar_type());
  return attended;
}

Arriving RingAttention::send_keys(const at::Tensor& packed) const {
  if (ring_.size() == 1) return Arriving({});
  return pass_on(packed.slice(2, heads_.queries * heads_.size).contiguous());
}

// The gradients of a rank's keys follow them round a hop behind, in float, and so come home while
// that rank works on its own.
QkvGradients RingAttention::backward(const at::Tensor& gradient, const at::Tensor& packed,
                                     const Attended& attended, const Batch& batch,
                                     Arriving keys) const {
  const auto of_own_keys = [&] {
    return attention_backward(kernels_, gradient, packed, heads_, attended, batch.documents);
  };
  if (ring_.size() == 1) return of_own_keys();
  const at::Tensor of_queries = at::zeros_like(gradient, at::kFloat);
  Arriving following({});
  go_round(std::move(keys), [&](int hops, const at::Tensor& visiting) {
    const at::Tensor of_visitors = at::zeros_like(visiting, at::kFloat);
    for (const Meeting& meeting : meetings_after(hops, batch)) {
      const Attended whole{
          meeting.of_queries(attended.output),
          meeting.of_queries(attended.log_sum_exp.transpose(1, 2)).transpose(1, 2)};
      const QkvGradients part =
          attend_across_backward(kernels_for(batch), meeting.of_queries(gradient),
                                 crossing_of(meeting, packed, visiting), heads_, whole);
      meeting.of_queries(of_queries).add_(part.queries);
      const std::vector<at::Tensor> halves = meeting.of_keys(of_visitors).chunk(2, 2);
      halves[0].copy_(part.keys);
      halves[1].copy_(part.values);
    }
    following = pass_on(hops > 1 ? of_visitors.add_(following.get()) : of_visitors);
  });
  QkvGradients gradients = of_own_keys();
  const std::vector<at::Tensor> from_others = following.get().chunk(2, 2);
  gradients.queries.add_(of_queries);
  gradients.keys.add_(from_others[0]);
  gradients.values.add_(from_others[1]);
  return gradients;
}

void RingAttention::go_round(Arriving keys,
                             const std::function<void(int, const at::Tensor&)>& visit) const {
  for (int hops = 1; hops < ring_.size(); ++hops) {
    const at::Tensor visiting = keys.get();
    if (hops + 1 < ring_.size()) keys = pass_on(visiting);
    visit(hops, visiting);
  }
}

std::vector<RingAttention::Meeting> RingAttention::meetings_after(int hops,
                                                                  const Batch& batch) const {
  const int owner = (ring_.rank() + ring_.size() - hops) % ring_.size();
  const int64_t samples = batch.positions.size(0);
  const Zigzag zigzag{batch.positions.size(1) * ring_.size(), ring_.share()};
  if (!batch.documents.defined()) return {{{0, samples}, zigzag.sight_of(owner)}};
  std::vector<Meeting> meetings;
  for (int64_t i = 0; i < samples; ++i) {
    const Zigzag::Sight sight = zigzag.sight_of(owner, i, documents_of_whole_samples(batch));
    if (!sight.keys.empty()) meetings.push_back({{i, i + 1}, sight});
  }
  return meetings;
}

Crossing RingAttention::crossing_of(const Meeting& meeting, const at::Tensor& packed,
                                    const at::Tensor& visiting) const {
  return {meeting.of_queries(packed).slice(2, 0, heads_.queries * heads_.size),
          meeting.of_keys(visiting)};
}

// The documents' lengths decide a crossing's.
Kernels RingAttention::kernels_for(const Batch& batch) const {
  return batch.documents.defined() ? kernels_.with_varying_shapes() : kernels_;
}

Arriving RingAttention::pass_on(const at::Tensor& tensor) const {
  const at::Tensor room = at::empty_like(tensor);
  const int size = ring_.size();
  Pending pending =
      ring_.exchange({{Transfer::Direction::send, (ring_.rank() + 1) % size, tensor},
                      {Transfer::Direction::receive, (ring_.rank() + size - 1) % size, room}});
  return Arriving(room, std::move(pending), overlap_);
}

}  // namespace braid
