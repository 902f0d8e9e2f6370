#include "runtime/data/batch_loader.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

namespace braid {
namespace {

constexpr int64_t kMaskedLabel = -1;

// Views of the flat buffer, each with a first dimension of samples.
struct Fields {
  Fields(const at::Tensor& flat, int64_t samples, int64_t length)
      : tokens(flat.narrow(0, 0, samples * length).view({samples, length})),
        labels(flat.narrow(0, samples * length, samples * length).view({samples, length})),
        sample_ids(flat.narrow(0, 2 * samples * length, samples)),
        step(flat[-1]) {}

  static int64_t elements(int64_t samples, int64_t length) {
    return samples * (2 * length + 1) + 1;
  }

  at::Tensor tokens;
  at::Tensor labels;
  at::Tensor sample_ids;
  at::Tensor step;
};

std::span<int64_t> host_row(const at::Tensor& matrix, int64_t row) {
  return {matrix.data_ptr<int64_t>() + row * matrix.size(1), static_cast<size_t>(matrix.size(1))};
}

}  // namespace

BatchLoader::BatchLoader(BatchShape shape, Share replica, at::Device device)
    : shape_(shape), replica_(replica), token_count_(at::zeros({}, device)) {
  const int64_t samples = divide(shape.global_batch, replica.count);
  flat_ = at::empty({Fields::elements(samples, shape.sequence_length)},
                    at::device(device).dtype(at::kLong));
  const Fields fields(flat_, samples, shape.sequence_length);
  const at::Tensor positions =
      at::arange(shape.sequence_length, flat_.options()).repeat({shape.micro_batch, 1});
  for (int64_t i = 0; i < divide(samples, shape.micro_batch); ++i) {
    const auto rows = [&](const at::Tensor& field) {
      return field.narrow(0, i * shape.micro_batch, shape.micro_batch);
    };
    batches_.push_back({rows(fields.tokens), rows(fields.labels), positions,
                        rows(fields.sample_ids), fields.step, token_count_});
  }
}

std::span<const Batch> BatchLoader::training_batch(const Samples& samples, int64_t first,
                                                   int64_t step) {
  load(samples, {first, first + shape_.global_batch}, shape_.global_batch, step);
  return batches_;
}

std::span<const Batch> BatchLoader::evaluation_batch(const Samples& samples, int64_t index,
                                                     int64_t total) {
  load(samples, {index * shape_.global_batch, total}, total, 0);
  return batches_;
}

void BatchLoader::load(const Samples& samples, Interval wanted, int64_t counted_samples,
                       int64_t step) {
  // A new staging tensor each time, since the last copy may still be queued. LibTorch pools them.
  const at::Tensor staging =
      at::empty(flat_.sizes(), at::dtype(at::kLong).pinned_memory(flat_.is_cuda()));
  const int64_t rows = shape_.global_batch / replica_.count;
  const Fields fields(staging, rows, shape_.sequence_length);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t piece = row / shape_.micro_batch * replica_.count + replica_.index;
    const int64_t sample = wanted.begin + piece * shape_.micro_batch + row % shape_.micro_batch;
    fields.sample_ids.data_ptr<int64_t>()[row] = sample;
    if (sample < wanted.end) {
      samples.read(sample, host_row(fields.tokens, row), host_row(fields.labels, row));
    } else {
      fields.tokens[row].zero_();
      fields.labels[row].fill_(kMaskedLabel);
    }
  }
  fields.step.fill_(step);
  flat_.copy_(staging, /*non_blocking=*/true);
  token_count_.fill_(counted_samples * shape_.sequence_length);
}

}  // namespace braid
