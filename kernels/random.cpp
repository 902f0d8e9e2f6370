#include "kernels/random.h"

#include <numbers>

#include "utils/hash.h"

namespace braid {
namespace {

at::Scalar as_signed(uint64_t bits) { return static_cast<int64_t>(bits); }

at::Tensor strided(const at::Tensor& counters) {
  return counters.add(1).mul_(as_signed(kCounterStride));
}

at::Tensor mixed(const at::Tensor& bits) {
  const auto fold = [&](int shift) {
    return bits.bitwise_xor_(bit_field(bits, shift, 64 - shift));
  };
  fold(30).mul_(as_signed(kFirstMixer));
  fold(27).mul_(as_signed(kSecondMixer));
  return fold(31);
}

}  // namespace

at::Tensor random_bits(const at::Tensor& keys, const at::Tensor& counters) {
  return mixed(strided(counters).add(keys));
}

at::Tensor random_bits(uint64_t key, const at::Tensor& counters) {
  return mixed(strided(counters).add_(as_signed(key)));
}

at::Tensor bit_field(const at::Tensor& bits, int low, int count) {
  return bits.bitwise_right_shift(low).bitwise_and_(as_signed((uint64_t{1} << count) - 1));
}

at::Tensor random_normal(uint64_t key, const at::Tensor& counters) {
  // Box-Muller, from two 24-bit fields, which floats hold exactly.
  constexpr int kBits = 24;
  constexpr double kUnit = 1.0 / (1 << kBits);
  const at::Tensor bits = random_bits(key, counters);
  const at::Tensor height = bit_field(bits, 64 - kBits, kBits).add_(1).to(at::kFloat).mul_(kUnit);
  const at::Tensor turn = bit_field(bits, 0, kBits).to(at::kFloat);
  return height.log_().mul_(-2).sqrt_().mul_(turn.mul_(2 * std::numbers::pi * kUnit).cos_());
}

}  // namespace braid
