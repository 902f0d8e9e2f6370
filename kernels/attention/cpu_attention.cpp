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

// Finite, so that a block in which a query sees no key changes nothing.
constexpr float kLeastMax = -1e30F;

// Some keys of a document, with the queries of a panel that see any of them.
struct KeyBlock {
  int64_t first_key;
  int64_t real_keys;
  int64_t first_column;  // in the panel
  int64_t columns;       // a multiple of kColumnStep

  // Even, for the microkernel. One more than the real ones is masked.
  int64_t keys() const { return round_up(real_keys, 2); }
};

// `queries` count from the document's start.
template <class Visit>
void for_key_blocks(Interval queries, const AttentionOp& op, const Visit& visit) {
  const int64_t columns = round_up(queries.size(), kColumnStep);
  for (int64_t key = op.first_key(queries.begin); key < queries.begin; key += kBlockKeys)
    visit(KeyBlock{key, std::min(kBlockKeys, queries.begin - key), 0, columns});
  for (int64_t j = 0; j < queries.size(); j += kDiagonalKeys)
    visit(KeyBlock{queries.begin + j, std::min(kDiagonalKeys, queries.size() - j), j, columns - j});
}

// One thread's work, on one key head of one document at a time.
class AttentionWorker {
 public:
  AttentionWorker(const SplitQkv& input, const AttentionOp& op, const AttentionOutput& attended,
                  const Microkernel& microkernel)
      : input_(input),
        attended_(attended),
        op_(op),
        size_(op.heads.size),
        value_size_(op.heads.value_size),
        length_(input.keys_and_values.size(1)),
        scale_(static_cast<float>(op.score_scale())),
        microkernel_(microkernel) {}

  void forward(const Document& document, int64_t head) {
    document_ = document;
    const int64_t key_head = head / (op_.heads.queries / op_.heads.keys);
    load_by_token(keys_, key_channels(key_head));
    load_by_channel(by_channel_, stored_values(key_head));
    for_panels([&](Interval queries) { forward_panel(queries, head); });
  }

  void backward(const Document& document, int64_t key_head, const at::Tensor& gradient,
                const QkvGradients& gradients) {
    document_ = document;
    load_by_token(keys_, key_channels(key_head));
    load_by_token(values_, stored_values(key_head));
    load_by_channel(by_channel_, key_channels(key_head));
    std::fill_n(d_keys_.data(), (tokens() + 1) * size_, 0.0F);
    std::fill_n(d_values_.data(), (tokens() + 1) * value_size_, 0.0F);
    const int64_t group_size = op_.heads.queries / op_.heads.keys;
    for (int64_t head = key_head * group_size; head < (key_head + 1) * group_size; ++head)
      for_panels(
          [&](Interval queries) { backward_panel(queries, head, gradient, gradients.queries); });
    copy_matrix({d_keys_.data(), size_}, tokens(), size_,
                rows(gradients.keys, 0, key_channels(key_head)));
    copy_matrix({d_values_.data(), value_size_}, tokens(), value_size_,
                rows(gradients.values, 0, value_channels(key_head)));
  }

 private:
  int64_t tokens() const { return document_.tokens.size(); }

  // The index of one of the document's tokens in a tensor that has only the last `length` of all.
  int64_t index_of(int64_t token, int64_t length) const {
    return document_.tokens.begin + token - (length_ - length);
  }

  template <class Visit>
  void for_panels(const Visit& visit) const {
    const int64_t first_query = std::max<int64_t>(-index_of(0, input_.queries.size(1)), 0);
    for (int64_t first = first_query; first < tokens(); first += width_)
      visit(Interval{first, std::min(first + width_, tokens())});
  }

  // One head's columns: among queries or keys, among values or outputs, and in keys_and_values.
  Interval key_channels(int64_t head) const { return {head * size_, (head + 1) * size_}; }
  Interval value_channels(int64_t head, int64_t first = 0) const {
    return {first + head * value_size_, first + (head + 1) * value_size_};
  }
  Interval stored_values(int64_t head) const {
    return value_channels(head, op_.heads.keys * size_);
  }

  // Those columns of a [samples, sequence, width] tensor, from a token on.
  Matrix rows(const at::Tensor& tensor, int64_t token, Interval channels) const {
    return Matrix{tensor.data_ptr(), tensor.stride(1), 1, tensor.scalar_type() == at::kBFloat16}
        .from(index_of(token, tensor.size(1)),
              document_.sample * tensor.stride(0) + channels.begin);
  }

  float* log_sum_exp_at(int64_t query, int64_t head) const {
    const at::Tensor& all = attended_.log_sum_exp;
    return all.data_ptr<float>() + document_.sample * all.stride(0) + head * all.stride(1) +
           index_of(query, all.size(2));
  }

  // In the packed tensor a head's rows are so far apart that they alias in cache.
  void load_by_token(const Scratch& target, Interval channels) const {
    const int64_t size = channels.size();
    copy_matrix(rows(input_.keys_and_values, 0, channels), tokens(), size, {target.data(), size});
    std::fill_n(target.data() + tokens() * size, size, 0.0F);
  }

  void load_by_channel(const Scratch& target, Interval channels) const {
    copy_matrix(rows(input_.keys_and_values, 0, channels), tokens(), channels.size(),
                {target.data(), 1, channel_stride_});
    for (int64_t i = 0; i < channels.size(); ++i) target.data()[i * channel_stride_ + tokens()] = 0;
  }

  // As [size, queries].
  void load_panel(const Scratch& panel, const at::Tensor& source, Interval queries,
                  Interval channels) const {
    pack_panels(rows(source, queries.begin, channels).transposed(), channels.size(), queries.size(),
                {panel.data(), width_});
  }

  void multiply(const Tile& tile) const {
    Lookahead nothing;
    microkernel_.run(tile, nothing);
  }

  // scores = the block's rows of `by_token` x `panel`
  float* dot(const Scratch& scores, const KeyBlock& block, const Scratch& by_token,
             const Scratch& panel, int64_t size) const {
    float* const output = scores.data() + block.first_column;
    multiply({block.keys(), block.columns, size, by_token.data() + block.first_key * size, size,
              panel.data() + block.first_column, output, width_});
    return output;
  }

  // With a soft cap, it leaves that one's derivative in cap_slopes_.
  float* masked_scores(const KeyBlock& block, Interval queries) const {
    float* const scores = dot(scores_, block, keys_, queries_, size_);
    if (op_.soft_cap > 0) {
      cap_scores({block.keys(), block.columns, width_, scale_}, static_cast<float>(op_.soft_cap),
                 scores, cap_slopes_.data());
    }
    const int64_t first_query = queries.begin + block.first_column;
    const bool is_whole = block.first_key < first_query && block.real_keys == block.keys() &&
                          block.first_key >= op_.first_key(first_query + block.columns - 1);
    for (int64_t i = 0; !is_whole && i < block.keys(); ++i) {
      const int64_t own = block.first_key + i - first_query;  // the column of the key's own token
      const int64_t end = op_.window > 0 ? own + op_.window : block.columns;
      const Interval seeing{own, i < block.real_keys ? end : own};
      float* const line = scores + i * width_;
      std::fill_n(line, std::clamp<int64_t>(seeing.begin, 0, block.columns), -INFINITY);
      std::fill(line + std::clamp<int64_t>(seeing.end, 0, block.columns), line + block.columns,
                -INFINITY);
    }
    return scores;
  }

  // result_ += the block's columns of by_channel_ x `weights`
  void add_by_query(const KeyBlock& block, const float* weights, int64_t size) const {
    float* const sums = result_.data() + block.first_column;
    multiply({size, block.columns, block.keys(), by_channel_.data() + block.first_key,
              channel_stride_, weights, sums, width_, sums, width_});
  }

  // The block's rows of `sums` += `weights` x `query_rows`, which is [queries, size] in panels.
  void add_by_key(const Scratch& sums, const KeyBlock& block, Interval queries,
                  const float* weights, const Scratch& query_rows, int64_t size) const {
    for (int64_t j = 0; j < size; j += width_) {
      float* const part = sums.data() + block.first_key * size + j;
      multiply({block.keys(), std::min(width_, size - j), queries.size() - block.first_column,
                weights, width_, query_rows.data() + (j + block.first_column) * width_, part, size,
                part, size});
    }
  }

  void forward_panel(Interval queries, int64_t head) const {
    load_panel(queries_, input_.queries, queries, key_channels(head));
    std::fill_n(result_.data(), value_size_ * width_, 0.0F);
    ByQuery maxes;
    ByQuery sums{};
    maxes.fill(kLeastMax);
    for_key_blocks(queries, op_, [&](const KeyBlock& block) {
      const int64_t j = block.first_column;
      float* const scores = masked_scores(block, queries);
      update_softmax({block.keys(), block.columns, width_, scale_}, scores,
                     {&maxes[j], &sums[j], result_.data() + j, value_size_});
      add_by_query(block, scores, value_size_);
    });
    float* const log_sum_exp = log_sum_exp_at(queries.begin, head);
    for (int64_t j = 0; j < queries.size(); ++j) {
      log_sum_exp[j] = maxes[j] * scale_ + std::log(sums[j]);
      sums[j] = 1 / sums[j];
    }
    for (float* line = result_.data(); line < result_.data() + value_size_ * width_;
         line += width_) {
      for (int64_t j = 0; j < queries.size(); ++j) line[j] *= sums[j];
    }
    copy_matrix({result_.data(), 1, width_}, queries.size(), value_size_,
                rows(attended_.output, queries.begin, value_channels(head)));
  }

  // Each query's output times its gradient, which must be in d_outputs_.
  ByQuery deltas(Interval queries, int64_t head) const {
    load_panel(result_, attended_.output, queries, value_channels(head));
    ByQuery delta{};
    for (int64_t at = 0; at < value_size_ * width_; at += width_) {
      for (int64_t j = 0; j < width_; ++j)
        delta[j] += result_.data()[at + j] * d_outputs_.data()[at + j];
    }
    return delta;
  }

  void backward_panel(Interval queries, int64_t head, const at::Tensor& gradient,
                      const at::Tensor& query_gradients) const {
    const Matrix own = rows(input_.queries, queries.begin, key_channels(head));
    const Matrix dy = rows(gradient, queries.begin, value_channels(head));
    pack_panels(own, queries.size(), size_, {query_rows_.data(), width_, width_ * width_});
    pack_panels(dy, queries.size(), value_size_, {d_output_rows_.data(), width_, width_ * width_});
    load_panel(queries_, input_.queries, queries, key_channels(head));
    load_panel(d_outputs_, gradient, queries, value_channels(head));
    const ByQuery delta = deltas(queries, head);
    ByQuery log_sum_exp{};
    std::copy_n(log_sum_exp_at(queries.begin, head), queries.size(), log_sum_exp.begin());
    std::fill_n(result_.data(), size_ * width_, 0.0F);
    for_key_blocks(queries, op_, [&](const KeyBlock& block) {
      float* const scores = masked_scores(block, queries);
      float* const d_scores = dot(d_scores_, block, values_, d_outputs_, value_size_);
      softmax_backward({block.keys(), block.columns, width_, scale_}, scores, d_scores,
                       &log_sum_exp[block.first_column], &delta[block.first_column]);
      if (op_.soft_cap > 0)
        multiply_scores({block.keys(), block.columns, width_, scale_}, d_scores,
                        cap_slopes_.data());
      add_by_key(d_values_, block, queries, scores, d_output_rows_, value_size_);
      add_by_key(d_keys_, block, queries, d_scores, query_rows_, size_);
      add_by_query(block, d_scores, size_);
    });
    copy_matrix({result_.data(), 1, width_}, queries.size(), size_,
                rows(query_gradients, queries.begin, key_channels(head)));
  }

  const SplitQkv& input_;
  const AttentionOutput& attended_;
  AttentionOp op_;
  int64_t size_;
  int64_t value_size_;
  int64_t length_;  // of the keys
  float scale_;
  Microkernel microkernel_;
  Document document_{};
  int64_t width_ = microkernel_.columns;
  int64_t channel_stride_ = length_ + kColumnStep;

  Scratch keys_{(length_ + 1) * size_};  // these four are [tokens, size]
  Scratch values_{(length_ + 1) * value_size_};
  Scratch d_keys_{(length_ + 1) * size_};
  Scratch d_values_{(length_ + 1) * value_size_};
  Scratch by_channel_{op_.heads.widest() *
                      channel_stride_};  // [size, tokens]: forward's V, or backward's K
  Scratch scores_{kBlockKeys * width_};
  Scratch d_scores_{kBlockKeys * width_};
  Scratch cap_slopes_{kBlockKeys * width_};
  Scratch queries_{size_ * width_};  // these three are [size, queries]
  Scratch d_outputs_{value_size_ * width_};
  Scratch result_{op_.heads.widest() * width_};
  Scratch query_rows_{round_up(size_, width_) * width_};
  Scratch d_output_rows_{round_up(value_size_, width_) * width_};
};

at::Tensor rows_for(const at::Tensor& like, int64_t width) {
  return at::empty({like.size(0), like.size(1), width}, like.options());
}

std::vector<Document> documents_of(const SplitQkv& input, const at::Tensor& cu_seqlens) {
  const at::Tensor& keys = input.keys_and_values;
  require(keys.stride(2) == 1 && input.queries.stride(2) == 1, "attention needs dense heads");
  return documents_in(keys.size(0), keys.size(1), cu_seqlens);
}

}  // namespace

std::vector<Document> documents_in(int64_t samples, int64_t length, const at::Tensor& cu_seqlens) {
  std::vector<Document> documents(cu_seqlens.defined() ? cu_seqlens.numel() - 1 : samples);
  const auto bound = [&](int64_t i) -> int64_t {
    return cu_seqlens.defined() ? cu_seqlens.const_data_ptr<int32_t>()[i] : i * length;
  };
  for (int64_t i = 0; i < std::ssize(documents); ++i) {
    const int64_t sample = bound(i) / length;
    documents[i] = {sample, {bound(i) - sample * length, bound(i + 1) - sample * length}};
  }
  return documents;
}

AttentionOutput attention(const SplitQkv& input, const AttentionOp& op,
                          const at::Tensor& cu_seqlens, const Microkernel& microkernel) {
  const std::vector<Document> documents = documents_of(input, cu_seqlens);
  const at::Tensor& queries = input.queries;
  const int64_t heads = op.heads.queries;
  AttentionOutput attended{rows_for(queries, heads * op.heads.value_size),
                           at::empty({queries.size(0), heads, queries.size(1)}, at::kFloat)};
  parallel_tasks(std::ssize(documents) * heads, [&]() -> Worker {
    return [&, worker = AttentionWorker(input, op, attended, microkernel)](int64_t task) mutable {
      worker.forward(documents[task / heads], task % heads);
    };
  });
  return attended;
}

QkvGradients attention_backward(const at::Tensor& gradient, const SplitQkv& input,
                                const AttentionOp& op, const AttentionOutput& attended,
                                const at::Tensor& cu_seqlens, const Microkernel& microkernel) {
  require(gradient.is_contiguous() && attended.log_sum_exp.is_contiguous(),
          "attention needs a contiguous gradient and log-sum-exp");
  const std::vector<Document> documents = documents_of(input, cu_seqlens);
  const int64_t heads = op.heads.keys;
  QkvGradients gradients{rows_for(input.queries, input.queries.size(2)),
                         rows_for(input.keys_and_values, heads * op.heads.size),
                         rows_for(input.keys_and_values, heads * op.heads.value_size)};
  parallel_tasks(std::ssize(documents) * heads, [&]() -> Worker {
    return [&, worker = AttentionWorker(input, op, attended, microkernel)](int64_t task) mutable {
      worker.backward(documents[task / heads], task % heads, gradient, gradients);
    };
  });
  return gradients;
}

}  // namespace braid::cpu
