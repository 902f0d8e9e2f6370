#include "kernels/hash.h"

#include <ATen/ATen.h>

#include <cstring>

#include "tests/kernels/kernel_test.h"
#include "utils/hash.h"

namespace braid::test {
namespace {

uint64_t hash_by_definition(const at::Tensor& flat, const Span& span) {
  uint64_t sum = 0;
  for (int64_t i = 0; i < span.length; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits,
                static_cast<const char*>(flat.data_ptr()) + (span.offset + i) * flat.element_size(),
                flat.element_size());
    sum += random_bits(0, static_cast<uint64_t>(span.state_offset + i) << 32 | bits);
  }
  return sum;
}

TEST_P(Kernel, SpanHashesFollowTheirDefinition) {
  const std::vector<Span> spans{{128, 64, 17001}, {20032, 0, 5}, {0, 0, 64}};
  const at::Tensor flat = operand({20480}, 1);
  flat[130] = NAN;
  flat[131] = -0.0;
  const at::Tensor hashes = span_hashes(kernels(), flat, Spans(spans, device())).cpu();
  ASSERT_EQ(hashes.numel(), 3);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(static_cast<uint64_t>(hashes[i].item<int64_t>()),
              hash_by_definition(flat.cpu(), spans[i]));
  }
  EXPECT_EQ(span_hashes(kernels(), flat, Spans({}, device())).numel(), 0);
}

}  // namespace
}  // namespace braid::test
