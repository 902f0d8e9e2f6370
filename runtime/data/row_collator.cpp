#include "runtime/data/row_collator.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>

#include <bit>

namespace braid {
namespace {

void write_positions(const Sample& sample, int64_t* positions) {
  for (size_t i = 0; i < sample.starts.size(); ++i) {
    const int64_t end =
        i + 1 < sample.starts.size() ? sample.starts[i + 1] : std::ssize(sample.tokens);
    std::iota(positions + sample.starts[i], positions + end, 0);
  }
}

// Offsets in the flat buffer: planes of [rows, length], then sample ids and scalars.
struct BufferLayout {
  int64_t rows;  // a smaller batch leaves the last ones unused
  int64_t length;
  bool isolates;  // adds a plane of positions

  static int64_t tokens() { return 0; }
  int64_t labels() const { return rows * length; }
  int64_t positions() const { return 2 * rows * length; }
  int64_t sample_ids() const { return (isolates ? 3 : 2) * rows * length; }
  int64_t step() const { return sample_ids() + rows; }
  int64_t label_count() const { return step() + 1; }
  int64_t size() const { return label_count() + 1; }
};

struct HostRows {
  Interval sample_ids;
  at::Tensor flat;
  at::Tensor cu_seqlens;
  std::vector<int64_t> documents;  // by micro-batch
  int64_t labels = 0;
};

class RowCollator final : public Collator {
 public:
  RowCollator(const SampleOrder& order, SampleLookup lookup, BatchShape shape, Share replica,
              at::Device device)
      : lookup_(std::move(lookup)),
        shape_(shape),
        replica_(replica),
        layout_{divide(divide(shape.global_batch, shape.part.count), replica.count),
                shape.sequence_length, order.isolates_documents()},
        may_mask_(order.may_mask()),
        flat_(at::empty({layout_.size()}, at::device(device).dtype(at::kLong))),
        counted_labels_(at::ones({}, flat_.options())),
        token_count_(at::ones({}, device)) {
    const int64_t size = shape.micro_batch;
    cu_seqlens_ =
        at::empty({divide(layout_.rows, size), layout_.isolates ? size * layout_.length + 1 : 0},
                  flat_.options().dtype(at::kInt));
    const at::Tensor in_order = at::arange(layout_.length, flat_.options()).repeat({size, 1});
    for (int64_t row = 0; row < layout_.rows; row += size) {
      const auto plane = [&](int64_t start) {
        return flat_.narrow(0, start + row * layout_.length, in_order.numel()).view_as(in_order);
      };
      batches_.push_back({.tokens = plane(BufferLayout::tokens()),
                          .labels = plane(layout_.labels()),
                          .positions = layout_.isolates ? plane(layout_.positions()) : in_order,
                          .sample_positions = in_order,
                          .sample_ids = flat_.narrow(0, layout_.sample_ids() + row, size),
                          .step = flat_[layout_.step()],
                          .token_count = token_count_});
    }
  }

  // Fresh buffers, since the last H2D copy may still be queued; LibTorch caches them.
  std::shared_ptr<StagedBatch> stage(Interval sample_ids) override {
    const auto staging = [](const at::Tensor& like) {
      return at::empty(like.sizes(), at::dtype(like.dtype()).pinned_memory(like.is_cuda()));
    };
    return std::make_shared<Staged>(*this,
                                    HostRows{sample_ids, staging(flat_), staging(cu_seqlens_)});
  }

  Counts counts() const override { return counts_; }

  at::Tensor count_labels(const Communicator& ranks, int64_t replicas) override {
    if (may_mask_) {
      ranks.all_reduce(counted_labels_, flat_[layout_.label_count()]).wait();
      counted_labels_.floor_divide_(divide(ranks.size(), replicas));
    } else {
      counted_labels_.fill_(replicas * own_rows_ * layout_.length);
    }
    token_count_.copy_(counted_labels_).clamp_min_(1);
    return counted_labels_;
  }

 private:
  class Staged final : public StagedBatch {
   public:
    Staged(RowCollator& collator, HostRows rows) : collator_(collator), rows_(std::move(rows)) {}

    void read() override { collator_.fill(rows_); }
    std::span<const Batch> upload(int64_t step) override { return collator_.upload(rows_, step); }

   private:
    RowCollator& collator_;
    HostRows rows_;
  };

  void fill(HostRows& staged) const {
    const int64_t size = shape_.micro_batch;
    const int64_t part = divide(staged.sample_ids.size(), shape_.part.count);
    std::vector<SamplePieces> wanted(divide(part, replica_.count));
    for (int64_t row = 0; row < std::ssize(wanted); ++row) {
      const int64_t sample_id = staged.sample_ids.begin + part * shape_.part.index +
                                (row / size * replica_.count + replica_.index) * size + row % size;
      staged.flat.data_ptr<int64_t>()[layout_.sample_ids() + row] = sample_id;
      wanted[row] = SamplePieces::of(lookup_(sample_id));
    }
    read_checked(wanted, [&] { copy_rows(wanted, staged); });
  }

  void copy_rows(const std::vector<SamplePieces>& wanted, HostRows& staged) const {
    const int64_t size = shape_.micro_batch;
    const int64_t length = layout_.length;
    auto* const flat = staged.flat.data_ptr<int64_t>();
    staged.documents.resize(divide(std::ssize(wanted), size));
    Sample sample;
    for (int64_t row = 0; row < std::ssize(wanted); ++row) {
      const auto& [samples, pieces] = wanted[row];
      if (samples != nullptr) {
        samples->read(pieces, sample);
      } else {
        sample = {std::vector<int64_t>(length), std::vector(length, kMaskedLabel), {0}};
      }
      std::ranges::copy(sample.tokens, flat + BufferLayout::tokens() + row * length);
      std::ranges::copy(sample.labels, flat + layout_.labels() + row * length);
      staged.labels += length - std::ranges::count(sample.labels, kMaskedLabel);
      if (!layout_.isolates) continue;
      write_positions(sample, flat + layout_.positions() + row * length);
      auto* const cu_seqlens =
          staged.cu_seqlens.data_ptr<int32_t>() + row / size * staged.cu_seqlens.size(1);
      int64_t& documents = staged.documents[row / size];
      for (const int64_t start : sample.starts)
        cu_seqlens[documents++] = static_cast<int32_t>(row % size * length + start);
      cu_seqlens[documents] = static_cast<int32_t>((row % size + 1) * length);
    }
  }

  std::span<const Batch> upload(const HostRows& staged, int64_t step) {
    staged.flat.data_ptr<int64_t>()[layout_.step()] = step;
    staged.flat.data_ptr<int64_t>()[layout_.label_count()] = staged.labels;
    flat_.copy_(staged.flat, /*non_blocking=*/true);
    if (layout_.isolates) load_documents(staged);
    own_rows_ = std::ssize(staged.documents) * shape_.micro_batch;
    counts_ = {staged.labels, own_rows_ * layout_.length,
               staged.sample_ids.size() * layout_.length};
    return std::span(batches_).first(staged.documents.size());
  }

  // On a GPU each micro-batch gets the same power of two of documents, so that steps replay as
  // graphs.
  void load_documents(const HostRows& staged) {
    const int64_t tokens = cu_seqlens_.size(1) - 1;
    const auto padded = std::min(
        static_cast<int64_t>(std::bit_ceil<uint64_t>(std::ranges::max(staged.documents))), tokens);
    for (int64_t i = 0; i < std::ssize(staged.documents); ++i) {
      const int64_t documents = staged.documents[i];
      auto* const bounds = staged.cu_seqlens[i].data_ptr<int32_t>();
      std::fill(bounds + documents, bounds + padded + 1, tokens);
      Batch& batch = batches_[i];
      batch.cu_seqlens = cu_seqlens_[i].narrow(0, 0, (flat_.is_cuda() ? padded : documents) + 1);
      batch.host_cu_seqlens = staged.cu_seqlens[i].narrow(0, 0, documents + 1);
      batch.max_seqlen = 0;
      for (int64_t n = 0; n < documents; ++n)
        batch.max_seqlen = std::max<int64_t>(batch.max_seqlen, bounds[n + 1] - bounds[n]);
    }
    cu_seqlens_.copy_(staged.cu_seqlens, /*non_blocking=*/true);
  }

  SampleLookup lookup_;
  BatchShape shape_;
  Share replica_;
  BufferLayout layout_;
  bool may_mask_;
  int64_t own_rows_ = 0;  // these two are the last batch's
  Counts counts_;
  at::Tensor flat_;        // all int64 inputs, so that one H2D copy brings them
  at::Tensor cu_seqlens_;  // a row per micro-batch; empty unless documents are isolated
  at::Tensor counted_labels_;
  at::Tensor token_count_;  // the same as a float, and at least 1
  std::vector<Batch> batches_;
};

}  // namespace

std::unique_ptr<Collator> make_row_collator(const SampleOrder& order, Collator::SampleLookup lookup,
                                            BatchShape shape, Share replica, at::Device device) {
  return std::make_unique<RowCollator>(order, std::move(lookup), shape, replica, device);
}

}  // namespace braid
