#include "kernels/attention/cpu_attention.h"

#include <ATen/ops/empty.h>

#include <array>
#include <cmath>

#include "kernels/attention/cpu_softmax.h"
#include "kernels/cpu/matrix.h"
#include "kernels/cpu/tasks.h"

// A panel's columns are consecutive queries, as many as the microkernel is wide. Their scores with
// a block of keys are [keys, queries], which is a panel for the next GEMM.
namespace braid::cpu {
namespace {

constexpr int64_t kBlockKeys = 72;
constexpr int64_t kDiagonalKeys = 32;

using ByQuery = std::array<float, kMaxTileColumns>;

// Some keys of a document, with the queries of a panel that see any of them.
struct KeyBlock {
  int64_t first_key;
  int64_t keys;          // even: a document of odd length ends in a key of zeros
  int64_t first_column;  // in the panel
  int64_t columns;       // a multiple of kColumnStep
};

// `queries` count from the document's start.
template <class Visit>
void for_key_blocks(Interval queries, const Visit& visit) {
  const int64_t columns = round_up(queries.size(), kColumnStep);
  for (int64_t key = 0; key < queries.begin; key += kBlockKeys)
    visit(KeyBlock{key, std::min(kBlockKeys, queries.begin - key), 0, columns});
  for (int64_t j = 0; j < queries.size(); j += kDiagonalKeys) {
    const int64_t keys = round_up(std::min(kDiagonalKeys, queries.size() - j), 2);
    visit(KeyBlock{queries.begin + j, keys, j, columns - j});
  }
}

// One head's columns of a contiguous [samples, sequence, heads * size] tensor, from a token on.
Matrix head_rows(const at::Tensor& tensor, int64_t token, int64_t head, int64_t size) {
  return Matrix{tensor.data_ptr(), tensor.size(-1), 1, tensor.scalar_type() == at::kBFloat16}.from(
      token, head * size);
}

// One thread's work, on one key head of one document at a time.
class AttentionWorker {
 public:
  AttentionWorker(const at::Tensor& packed, GqaHeads heads, const AttentionOutput& attended,
                  const Microkernel& microkernel)
      : packed_(packed),
        attended_(attended),
        heads_(heads),
        size_(heads.size),
        length_(packed.size(1)),
        scale_(1 / std::sqrt(static_cast<float>(size_))),
        microkernel_(microkernel) {}

  void forward(Interval document, int64_t head) {
    document_ = document;
    const int64_t key_head = heads_.queries + head / (heads_.queries / heads_.keys);
    load_by_token(keys_, key_head);
    load_by_channel(by_channel_, key_head + heads_.keys);
    for (int64_t first = 0; first < document.size(); first += width_)
      forward_panel({first, std::min(first + width_, document.size())}, head);
  }

  void backward(Interval document, int64_t key_head, const at::Tensor& gradient,
                const QkvGradients& gradients) {
    document_ = document;
    load_by_token(keys_, heads_.queries + key_head);
    load_by_token(values_, heads_.queries + heads_.keys + key_head);
    load_by_channel(by_channel_, heads_.queries + key_head);
    std::fill_n(d_keys_.data(), (document.size() + 1) * size_, 0.0F);
    std::fill_n(d_values_.data(), (document.size() + 1) * size_, 0.0F);
    const int64_t group_size = heads_.queries / heads_.keys;
    for (int64_t head = key_head * group_size; head < (key_head + 1) * group_size; ++head) {
      for (int64_t first = 0; first < document.size(); first += width_) {
        backward_panel({first, std::min(first + width_, document.size())}, head, gradient,
                       gradients.queries);
      }
    }
    copy_matrix({d_keys_.data(), size_}, document.size(), size_, rows(gradients.keys, 0, key_head));
    copy_matrix({d_values_.data(), size_}, document.size(), size_,
                rows(gradients.values, 0, key_head));
  }

 private:
  Matrix rows(const at::Tensor& tensor, int64_t token, int64_t head) const {
    return head_rows(tensor, document_.begin + token, head, size_);
  }

  float* log_sum_exp_at(int64_t query, int64_t head) const {
    const int64_t token = document_.begin + query;
    return attended_.log_sum_exp.data_ptr<float>() +
           (token / length_ * heads_.queries + head) * length_ + token % length_;
  }

  // In the packed tensor a head's rows are so far apart that they alias in cache.
  void load_by_token(const Scratch& target, int64_t head) const {
    copy_matrix(rows(packed_, 0, head), document_.size(), size_, {target.data(), size_});
    std::fill_n(target.data() + document_.size() * size_, size_, 0.0F);
  }

  void load_by_channel(const Scratch& target, int64_t head) const {
    copy_matrix(rows(packed_, 0, head), document_.size(), size_,
                {target.data(), 1, channel_stride_});
    for (int64_t i = 0; i < size_; ++i) target.data()[i * channel_stride_ + document_.size()] = 0;
  }

  // As [size, queries].
  void load_panel(const Scratch& panel, Matrix source, Interval queries) const {
    pack_panels(source.transposed(), size_, queries.size(), {panel.data(), width_});
  }

  void multiply(const Tile& tile) const {
    Lookahead nothing;
    microkernel_.run(tile, nothing);
  }

  // scores = the block's rows of `by_token` x `panel`
  float* dot(const Scratch& scores, const KeyBlock& block, const Scratch& by_token,
             const Scratch& panel) const {
    float* const output = scores.data() + block.first_column;
    multiply({block.keys, block.columns, size_, by_token.data() + block.first_key * size_, size_,
              panel.data() + block.first_column, output, width_});
    return output;
  }

  float* masked_scores(const KeyBlock& block, Interval queries) const {
    float* const scores = dot(scores_, block, keys_, queries_);
    for (int64_t key = 1; block.first_key >= queries.begin && key < block.keys; ++key)
      std::fill_n(scores + key * width_, key, -INFINITY);
    return scores;
  }

  // result_ += the block's columns of by_channel_ x `weights`
  void add_by_query(const KeyBlock& block, const float* weights) const {
    float* const sums = result_.data() + block.first_column;
    multiply({size_, block.columns, block.keys, by_channel_.data() + block.first_key,
              channel_stride_, weights, sums, width_, sums, width_});
  }

  // The block's rows of `sums` += `weights` x `query_rows`, which is [queries, size] in panels.
  void add_by_key(const Scratch& sums, const KeyBlock& block, Interval queries,
                  const float* weights, const Scratch& query_rows) const {
    for (int64_t j = 0; j < size_; j += width_) {
      float* const part = sums.data() + block.first_key * size_ + j;
      multiply({block.keys, std::min(width_, size_ - j), queries.size() - block.first_column,
                weights, width_, query_rows.data() + (j + block.first_column) * width_, part, size_,
                part, size_});
    }
  }

  void forward_panel(Interval queries, int64_t head) const {
    load_panel(queries_, rows(packed_, queries.begin, head), queries);
    std::fill_n(result_.data(), size_ * width_, 0.0F);
    ByQuery maxes;
    ByQuery sums{};
    maxes.fill(-INFINITY);
    for_key_blocks(queries, [&](const KeyBlock& block) {
      const int64_t j = block.first_column;
      float* const scores = masked_scores(block, queries);
      update_softmax({block.keys, block.columns, width_, scale_}, scores,
                     {&maxes[j], &sums[j], result_.data() + j, size_});
      add_by_query(block, scores);
    });
    float* const log_sum_exp = log_sum_exp_at(queries.begin, head);
    for (int64_t j = 0; j < queries.size(); ++j) {
      log_sum_exp[j] = maxes[j] * scale_ + std::log(sums[j]);
      sums[j] = 1 / sums[j];
    }
    for (float* line = result_.data(); line < result_.data() + size_ * width_; line += width_) {
      for (int64_t j = 0; j < queries.size(); ++j) line[j] *= sums[j];
    }
    copy_matrix({result_.data(), 1, width_}, queries.size(), size_,
                rows(attended_.output, queries.begin, head));
  }

  // Each query's output times its gradient, which must be in d_outputs_.
  ByQuery deltas(Interval queries, int64_t head) const {
    load_panel(result_, rows(attended_.output, queries.begin, head), queries);
    ByQuery delta{};
    for (int64_t at = 0; at < size_ * width_; at += width_) {
      for (int64_t j = 0; j < width_; ++j)
        delta[j] += result_.data()[at + j] * d_outputs_.data()[at + j];
    }
    return delta;
  }

  void backward_panel(Interval queries, int64_t head, const at::Tensor& gradient,
                      const at::Tensor& query_gradients) const {
    const Matrix own = rows(packed_, queries.begin, head);
    const Matrix dy = rows(gradient, queries.begin, head);
    pack_panels(own, queries.size(), size_, {query_rows_.data(), width_, width_ * width_});
    pack_panels(dy, queries.size(), size_, {d_output_rows_.data(), width_, width_ * width_});
    load_panel(queries_, own, queries);
    load_panel(d_outputs_, dy, queries);
    const ByQuery delta = deltas(queries, head);
    ByQuery log_sum_exp{};
    std::copy_n(log_sum_exp_at(queries.begin, head), queries.size(), log_sum_exp.begin());
    std::fill_n(result_.data(), size_ * width_, 0.0F);
    for_key_blocks(queries, [&](const KeyBlock& block) {
      float* const scores = masked_scores(block, queries);
      float* const d_scores = dot(d_scores_, block, values_, d_outputs_);
      softmax_backward({block.keys, block.columns, width_, scale_}, scores, d_scores,
                       &log_sum_exp[block.first_column], &delta[block.first_column]);
      add_by_key(d_values_, block, queries, scores, d_output_rows_);
      add_by_key(d_keys_, block, queries, d_scores, query_rows_);
      add_by_query(block, d_scores);
    });
    copy_matrix({result_.data(), 1, width_}, queries.size(), size_,
                rows(query_gradients, queries.begin, head));
  }

  const at::Tensor& packed_;
  const AttentionOutput& attended_;
  GqaHeads heads_;
  int64_t size_;
  int64_t length_;
  float scale_;
  Microkernel microkernel_;
  Interval document_{};
  int64_t width_ = microkernel_.columns;
  int64_t channel_stride_ = length_ + kColumnStep;

  Scratch keys_{(length_ + 1) * size_};  // these four are [tokens, size]
  Scratch values_{(length_ + 1) * size_};
  Scratch d_keys_{(length_ + 1) * size_};
  Scratch d_values_{(length_ + 1) * size_};
  Scratch by_channel_{size_ * channel_stride_};  // [size, tokens]: forward's V, or backward's K
  Scratch scores_{kBlockKeys * width_};
  Scratch d_scores_{kBlockKeys * width_};
  Scratch queries_{size_ * width_};  // these three are [size, queries]
  Scratch d_outputs_{size_ * width_};
  Scratch result_{size_ * width_};
  Scratch query_rows_{round_up(size_, width_) * width_};
  Scratch d_output_rows_{round_up(size_, width_) * width_};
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
  return packed.is_contiguous() && heads.size % kColumnStep == 0;
}

AttentionOutput attention(const at::Tensor& packed, GqaHeads heads, const at::Tensor& cu_seqlens,
                          const Microkernel& microkernel) {
  const std::vector<Interval> documents = document_ranges(packed, cu_seqlens);
  AttentionOutput attended{rows_for(packed, heads.queries * heads.size),
                           at::empty({packed.size(0), heads.queries, packed.size(1)}, at::kFloat)};
  parallel_tasks(std::ssize(documents) * heads.queries, [&]() -> Worker {
    return
        [&, worker = AttentionWorker(packed, heads, attended, microkernel)](int64_t task) mutable {
          worker.forward(documents[task / heads.queries], task % heads.queries);
        };
  });
  return attended;
}

QkvGradients attention_backward(const at::Tensor& gradient, const at::Tensor& packed,
                                GqaHeads heads, const AttentionOutput& attended,
                                const at::Tensor& cu_seqlens, const Microkernel& microkernel) {
  require(gradient.is_contiguous(), "attention needs a contiguous gradient");
  const std::vector<Interval> documents = document_ranges(packed, cu_seqlens);
  QkvGradients gradients{rows_for(packed, heads.queries * heads.size),
                         rows_for(packed, heads.keys * heads.size),
                         rows_for(packed, heads.keys * heads.size)};
  parallel_tasks(std::ssize(documents) * heads.keys, [&]() -> Worker {
    return
        [&, worker = AttentionWorker(packed, heads, attended, microkernel)](int64_t task) mutable {
          worker.backward(documents[task / heads.keys], task % heads.keys, gradient, gradients);
        };
  });
  return gradients;
}

}  // namespace braid::cpu
