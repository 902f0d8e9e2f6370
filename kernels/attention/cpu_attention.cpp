#include "kernels/attention/cpu_attention.h"

#include <ATen/ops/empty.h>

#include <array>
#include <cmath>

#include "kernels/cpu/panel.h"
#include "kernels/cpu/processor.h"
#include "kernels/cpu/tasks.h"
#include "kernels/fused/math.h"

// A panel's columns are 16 queries. Their scores are then [keys, 16], so the softmax needs no
// horizontal sum, and its result is a panel for the next GEMM.
namespace braid::cpu {
namespace {

using ByQuery = std::array<float, kPanelWidth>;

// `first` is the position of the panel's first query among the keys.
void apply_causal_mask(float* scores, int64_t first, int64_t keys) {
  for (int64_t key = first + 1; key < keys; ++key) {
    std::fill_n(scores + key * kPanelWidth, key - first, -INFINITY);
  }
}

// Leaves exp(scale * (score - max)) in `scores`, and gives each query's sum and log-sum-exp.
BRAID_AVX2 void exponentiate(float* scores, int64_t keys, float scale, ByQuery& sums,
                             ByQuery& log_sum_exp) {
  ByQuery maxes;
  ByQuery totals{};
  maxes.fill(-INFINITY);
  for (const float* line = scores; line < scores + keys * kPanelWidth; line += kPanelWidth) {
    BRAID_SIMD
    for (int j = 0; j < kPanelWidth; ++j) maxes[j] = fused::larger(line[j], maxes[j]);
  }
  for (float* line = scores; line < scores + keys * kPanelWidth; line += kPanelWidth) {
    BRAID_SIMD
    for (int j = 0; j < kPanelWidth; ++j) {
      line[j] = fused::exponential((line[j] - maxes[j]) * scale);
      totals[j] += line[j];
    }
  }
  for (int j = 0; j < kPanelWidth; ++j) log_sum_exp[j] = maxes[j] * scale + std::log(totals[j]);
  sums = totals;
}

// In place: the scores become probabilities P, and `d_scores` goes from dP to dS.
BRAID_AVX2 void softmax_backward(float* scores, float* d_scores, int64_t keys, float scale,
                                 ByQuery log_sum_exp, ByQuery delta) {
  for (int64_t at = 0; at < keys * kPanelWidth; at += kPanelWidth) {
    BRAID_SIMD
    for (int j = 0; j < kPanelWidth; ++j) {
      const float prob = fused::exponential(scores[at + j] * scale - log_sum_exp[j]);
      scores[at + j] = prob;
      d_scores[at + j] = prob * (d_scores[at + j] - delta[j]) * scale;
    }
  }
}

// One head's columns of a contiguous [samples, sequence, heads * size] tensor.
struct HeadRows {
  HeadRows(const at::Tensor& tensor, int64_t head, int64_t size)
      : data(tensor.data_ptr<float>() + head * size), stride(tensor.size(-1)) {}

  float* at(int64_t token) const { return data + token * stride; }
  Matrix from(int64_t token) const { return {at(token), stride}; }

  float* data;
  int64_t stride;
};

// One thread's work, on one head of one document at a time.
class AttentionWorker {
 public:
  AttentionWorker(const at::Tensor& packed, GqaHeads heads, const AttentionOutput& attended)
      : packed_(packed),
        attended_(attended),
        heads_(heads),
        size_(heads.size),
        length_(packed.size(1)),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        scratch_(
            at::empty({4 * length_ * size_ + (2 * length_ + 3 * size_) * kPanelWidth}, at::kFloat)),
        keys_(scratch_.data_ptr<float>()),
        values_(keys_ + length_ * size_),
        key_sums_(values_ + length_ * size_),
        value_sums_(key_sums_ + length_ * size_),
        scores_(value_sums_ + length_ * size_),
        d_scores_(scores_ + length_ * kPanelWidth),
        panel_(d_scores_ + length_ * kPanelWidth),
        second_panel_(panel_ + size_ * kPanelWidth),
        rows_(second_panel_ + size_ * kPanelWidth) {}

  void forward(Interval document, int64_t head) const {
    take_keys(document, head / (heads_.queries / heads_.keys));
    for (int64_t first = document.begin; first < document.end; first += kPanelWidth) {
      const Interval queries{first, std::min(first + kPanelWidth, document.end)};
      const int64_t keys = score(document, queries, head);
      ByQuery sums;
      ByQuery log_sum_exp;
      exponentiate(scores_, keys, scale_, sums, log_sum_exp);
      panel_gemm({size_, keys, Matrix{values_, size_}.transposed(), panel(scores_), panel_});
      for (float* line = panel_; line < panel_ + size_ * kPanelWidth; line += kPanelWidth) {
        for (int j = 0; j < kPanelWidth; ++j) line[j] /= sums[j];
      }
      unpack(panel_, {attended_.output, head, size_}, queries);
      std::copy_n(log_sum_exp.begin(), queries.size(), log_sum_exp_at(first, head));
    }
  }

  void backward(Interval document, int64_t key_head, const at::Tensor& gradient,
                const QkvGradients& gradients) const {
    take_keys(document, key_head);
    std::fill_n(key_sums_, document.size() * size_, 0.0F);
    std::fill_n(value_sums_, document.size() * size_, 0.0F);
    const int64_t group_size = heads_.queries / heads_.keys;
    for (int64_t head = key_head * group_size; head < (key_head + 1) * group_size; ++head) {
      for (int64_t first = document.begin; first < document.end; first += kPanelWidth) {
        backward_panel(document, {first, std::min(first + kPanelWidth, document.end)}, head,
                       gradient, gradients.queries);
      }
    }
    for (const auto& [sums, target] :
         {std::pair{key_sums_, &gradients.keys}, {value_sums_, &gradients.values}}) {
      const HeadRows rows(*target, key_head, size_);
      copy_matrix({sums, size_}, document.size(), size_, rows.at(document.begin), rows.stride);
    }
  }

 private:
  static Matrix panel(const float* data) { return {data, kPanelWidth}; }

  float* log_sum_exp_at(int64_t token, int64_t head) const {
    return attended_.log_sum_exp.data_ptr<float>() +
           (token / length_ * heads_.queries + head) * length_ + token % length_;
  }

  // Copies K and V: in the packed tensor a head's rows are so far apart that they alias in cache.
  void take_keys(Interval document, int64_t key_head) const {
    const HeadRows keys(packed_, heads_.queries + key_head, size_);
    const HeadRows values(packed_, heads_.queries + heads_.keys + key_head, size_);
    copy_matrix(keys.from(document.begin), document.size(), size_, keys_, size_);
    copy_matrix(values.from(document.begin), document.size(), size_, values_, size_);
  }

  void pack(const HeadRows& rows, Interval queries, float* target) const {
    if (queries.size() < kPanelWidth) std::fill_n(target, size_ * kPanelWidth, 0.0F);
    copy_matrix(rows.from(queries.begin).transposed(), size_, queries.size(), target, kPanelWidth);
  }

  void unpack(const float* source, const HeadRows& rows, Interval queries) const {
    copy_matrix(panel(source).transposed(), queries.size(), size_, rows.at(queries.begin),
                rows.stride);
  }

  // Returns how many keys the last of the queries sees.
  int64_t score(Interval document, Interval queries, int64_t head) const {
    const int64_t keys = queries.end - document.begin;
    pack({packed_, head, size_}, queries, panel_);
    panel_gemm({keys, size_, {keys_, size_}, panel(panel_), scores_});
    apply_causal_mask(scores_, queries.begin - document.begin, keys);
    return keys;
  }

  void backward_panel(Interval document, Interval queries, int64_t head, const at::Tensor& gradient,
                      const at::Tensor& query_gradients) const {
    const int64_t keys = score(document, queries, head);
    const HeadRows dy(gradient, head, size_);
    pack(dy, queries, second_panel_);
    panel_gemm({keys, size_, {values_, size_}, panel(second_panel_), d_scores_});

    ByQuery log_sum_exp{};
    ByQuery delta{};
    std::copy_n(log_sum_exp_at(queries.begin, head), queries.size(), log_sum_exp.begin());
    pack({attended_.output, head, size_}, queries, panel_);
    for (int64_t at = 0; at < size_ * kPanelWidth; at += kPanelWidth) {
      for (int j = 0; j < kPanelWidth; ++j) delta[j] += panel_[at + j] * second_panel_[at + j];
    }
    softmax_backward(scores_, d_scores_, keys, scale_, log_sum_exp, delta);

    panel_gemm({size_, keys, Matrix{keys_, size_}.transposed(), panel(d_scores_), panel_});
    unpack(panel_, {query_gradients, head, size_}, queries);
    add_by_key(value_sums_, scores_, keys, dy, queries);
    add_by_key(key_sums_, d_scores_, keys, {packed_, head, size_}, queries);
  }

  // sums += weights x rows, which are [keys, queries] and [queries, size].
  void add_by_key(float* sums, const float* weights, int64_t keys, const HeadRows& rows,
                  Interval queries) const {
    copy_matrix(rows.from(queries.begin), queries.size(), size_, rows_, size_);
    for (int64_t j = 0; j < size_; j += kPanelWidth) {
      const Matrix right{rows_ + j, size_};
      panel_gemm({keys, queries.size(), panel(weights), right, sums + j, size_, {sums + j, size_}});
    }
  }

  const at::Tensor& packed_;
  const AttentionOutput& attended_;
  GqaHeads heads_;
  int64_t size_;
  int64_t length_;
  float scale_;
  at::Tensor scratch_;
  float* keys_;  // these four are [tokens, size]
  float* values_;
  float* key_sums_;
  float* value_sums_;
  float* scores_;  // these two are [keys, 16]
  float* d_scores_;
  float* panel_;  // these two are [size, 16]
  float* second_panel_;
  float* rows_;  // [16, size]
};

at::Tensor rows_for(const at::Tensor& packed, int64_t width) {
  return at::empty({packed.size(0), packed.size(1), width}, packed.options());
}

}  // namespace

std::vector<Interval> document_ranges(const at::Tensor& packed, const at::Tensor& cu_seqlens) {
  std::vector<Interval> ranges(cu_seqlens.defined() ? cu_seqlens.numel() - 1 : packed.size(0));
  const auto bound = [&](int64_t i) -> int64_t {
    return cu_seqlens.defined() ? cu_seqlens.const_data_ptr<int32_t>()[i] : i * packed.size(1);
  };
  for (int64_t i = 0; i < std::ssize(ranges); ++i) ranges[i] = {bound(i), bound(i + 1)};
  return ranges;
}

bool supports_attention(const at::Tensor& packed, GqaHeads heads) {
  // Past this, keys and values no longer stay in the cache from one panel to the next.
  constexpr int64_t kMaxElementsOfAHead = 1 << 17;
  return packed.scalar_type() == at::kFloat && packed.is_contiguous() &&
         heads.size % kPanelWidth == 0 && packed.size(1) * heads.size <= kMaxElementsOfAHead;
}

AttentionOutput attention(const at::Tensor& packed, GqaHeads heads, const at::Tensor& cu_seqlens) {
  const std::vector<Interval> documents = document_ranges(packed, cu_seqlens);
  AttentionOutput attended{
      rows_for(packed, heads.queries * heads.size),
      at::empty({packed.size(0), heads.queries, packed.size(1)}, packed.options())};
  parallel_tasks(std::ssize(documents) * heads.queries, [&]() -> Worker {
    return [&, worker = AttentionWorker(packed, heads, attended)](int64_t task) {
      worker.forward(documents[task / heads.queries], task % heads.queries);
    };
  });
  return attended;
}

QkvGradients attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                GqaHeads heads, const AttentionOutput& attended,
                                const at::Tensor& cu_seqlens) {
  require(gradient.is_contiguous(), "attention needs a contiguous gradient");
  const std::vector<Interval> documents = document_ranges(packed, cu_seqlens);
  QkvGradients gradients{rows_for(packed, heads.queries * heads.size),
                         rows_for(packed, heads.keys * heads.size),
                         rows_for(packed, heads.keys * heads.size)};
  parallel_tasks(std::ssize(documents) * heads.keys, [&]() -> Worker {
    return [&, worker = AttentionWorker(packed, heads, attended)](int64_t task) {
      worker.backward(documents[task / heads.keys], task % heads.keys, gradient, gradients);
    };
  });
  return gradients;
}

}  // namespace braid::cpu
