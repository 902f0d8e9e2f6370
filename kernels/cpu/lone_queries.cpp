#include "kernels/cpu/lone_queries.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>

#include "kernels/cpu/processor.h"
#include "kernels/cpu/tasks.h"
#include "kernels/fused/math.h"
#include "utils/integers.h"

namespace braid::cpu {
namespace {

float dot(const float* left, const float* right, int64_t size) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int64_t i = 0; i < size; ++i) sum += left[i] * right[i];
  return sum;
}

void turn_into_shares(float* scores, int64_t length, float scale) {
  const float peak = *std::max_element(scores, scores + length);
  float total = 0;
#pragma omp simd reduction(+ : total)
  for (int64_t i = 0; i < length; ++i) {
    scores[i] = fused::exponential((scores[i] - peak) * scale);
    total += scores[i];
  }
  for (int64_t i = 0; i < length; ++i) scores[i] /= total;
}

// The heads go together, so that the cache is read along its rows. `scores` is [heads, length].
BRAID_AVX2 void attend_heads(const LoneQuery& text, Heads heads, Interval own, float* scores) {
  const int64_t size = heads.size;
  const int64_t width = heads.keys * size;
  const auto sharers = static_cast<int>(heads.queries / heads.keys);
  const auto key_of = [&](int64_t token, int64_t head) {
    return text.cache + token * 2 * width + static_cast<int>(head) / sharers * size;
  };
  const auto scores_of = [&](int64_t head) { return scores + (head - own.begin) * text.length; };
  for (int64_t token = 0; token < text.length; ++token) {
    for (int64_t head = own.begin; head < own.end; ++head)
      scores_of(head)[token] = dot(text.query + head * size, key_of(token, head), size);
  }
  for (int64_t head = own.begin; head < own.end; ++head)
    turn_into_shares(scores_of(head), text.length, 1 / std::sqrt(static_cast<float>(size)));
  std::fill_n(text.output + own.begin * size, own.size() * size, 0.0F);
  for (int64_t token = 0; token < text.length; ++token) {
    for (int64_t head = own.begin; head < own.end; ++head) {
      const float* const value = key_of(token, head) + width;
      const float share = scores_of(head)[token];
      BRAID_SIMD
      for (int64_t i = 0; i < size; ++i) text.output[head * size + i] += share * value[i];
    }
  }
}

}  // namespace

void attend_lone_queries(const std::vector<LoneQuery>& texts, Heads heads) {
  if (texts.empty()) return;
  // Texts are cut, across their heads, only if there are too few for the threads.
  const int64_t cuts = std::min(divide_up(at::get_num_threads(), std::ssize(texts)), heads.queries);
  share_tasks(std::ssize(texts) * cuts, [&]() -> Worker {
    return [&, scores = std::vector<float>()](int64_t task) mutable {
      const LoneQuery& text = texts[task / cuts];
      const Interval own{task % cuts * heads.queries / cuts,
                         (task % cuts + 1) * heads.queries / cuts};
      scores.resize(own.size() * text.length);
      attend_heads(text, heads, own, scores.data());
    };
  });
}

}  // namespace braid::cpu
