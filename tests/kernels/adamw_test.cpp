#include "kernels/adamw.h"

#include <ATen/ATen.h>

#include "tests/kernels/kernel_test.h"

namespace braid::test {
namespace {

constexpr int64_t kFlatLength = 20480;

// One of several chunks with an odd end, and a short one that does not decay.
std::vector<Span> two_spans() { return {{128, 64, 17001, true}, {20032, 0, 5, false}}; }

at::Tensor span_mask(int64_t Span::* offset) {
  const at::Tensor mask = at::zeros({kFlatLength}, at::kBool);
  for (const Span& span : two_spans()) mask.narrow(0, span.*offset, span.length).fill_(true);
  return mask;
}

TEST_P(Kernel, SquareSumCoversTheSpansAndNoMore) {
  const at::Tensor flat = operand({kFlatLength}, 1);
  EXPECT_TRUE(agree(square_sum(kernels(), flat, Spans(two_spans(), device())),
                    (exact(flat) * span_mask(&Span::offset)).square().sum()));
  EXPECT_EQ(square_sum(kernels(), flat, Spans({}, device())).item<double>(), 0);
}

TEST_P(Kernel, AdamW) {
  const AdamWConstants constants{0.9, 0.999, 1e-8, 0.3};
  const Spans spans(two_spans(), device());
  const at::Tensor held = span_mask(&Span::offset);
  const auto zeros = [] { return at::zeros({kFlatLength}, device()); };
  AdamWBuffers buffers{
      operand({kFlatLength}, 1).mul_(held.to(device())), zeros(), {}, zeros(), zeros()};
  if (dtype() != at::kFloat) buffers.masters = zeros();
  at::Tensor decays = at::zeros({kFlatLength});
  for (const Span& span : two_spans()) {
    decays.narrow(0, span.offset, span.length).fill_(span.decays);
    if (!buffers.masters.defined()) continue;
    buffers.masters.narrow(0, span.state_offset, span.length)
        .copy_(buffers.weights.narrow(0, span.offset, span.length));
  }
  const auto update = [&](double step, bool applies) {
    const auto scalar = [](double value) { return at::full({}, value, device()); };
    adamw_update(kernels(), buffers, spans, constants,
                 {scalar(0.1), scalar(0.5), scalar(step), scalar(applies ? 1 : 0).to(at::kBool)});
  };

  at::Tensor w = exact(buffers.weights).detach();
  at::Tensor m = at::zeros_like(w);
  at::Tensor v = at::zeros_like(w);
  for (int step = 1; step <= 4; ++step) {
    buffers.gradients.fill_(NAN);
    update(step, false);
    buffers.gradients.copy_(noise({kFlatLength}, 10 + step) * held);
    update(step, true);
    const at::Tensor g = exact(buffers.gradients).detach() * 0.5;
    m = 0.9 * m + 0.1 * g;
    v = 0.999 * v + 0.001 * g * g;
    w = w * (1 - 0.1 * 0.3 * decays) -
        0.1 * m / (1 - std::pow(0.9, step)) / ((v / (1 - std::pow(0.999, step))).sqrt() + 1e-8);
  }
  EXPECT_TRUE(matches(buffers.weights, w));
  for (const Span& span : two_spans()) {
    const auto agrees = [&](const at::Tensor& state, const at::Tensor& expected) {
      return agree(state.narrow(0, span.state_offset, span.length),
                   expected.narrow(0, span.offset, span.length));
    };
    EXPECT_TRUE(agrees(buffers.first_moments, m));
    EXPECT_TRUE(agrees(buffers.second_moments, v));
    EXPECT_TRUE(!buffers.masters.defined() || agrees(buffers.masters, w));
  }
  EXPECT_EQ(norm_of(buffers.second_moments.cpu() * ~span_mask(&Span::state_offset)), 0);
}

#ifdef __x86_64__
TEST(AdamWOnCpu, AFadingMomentNeverTurnsSubnormalThoughOtherNumbersStillCan) {
  const auto filled = [](double value) { return at::full({kFlatLength}, value); };
  const AdamWBuffers buffers{filled(1), filled(0), {}, filled(2e-38), filled(1)};
  const at::Tensor one = at::ones({});
  adamw_update(Kernels::fused_on(at::kCPU), buffers, Spans({{0, 0, kFlatLength, false}}, at::kCPU),
               {0.5, 0.999, 1e-8, 0}, {one, one, one, one.to(at::kBool)});
  const auto subnormals = [](const at::Tensor& x) {
    return (x.gt(0) & x.lt(std::numeric_limits<float>::min())).sum().item<int64_t>();
  };
  EXPECT_EQ(subnormals(buffers.first_moments), 0);
  EXPECT_EQ(subnormals(filled(2e-38).mul_(0.5)), kFlatLength);
}
#endif

}  // namespace
}  // namespace braid::test
