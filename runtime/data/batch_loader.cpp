#include "runtime/data/batch_loader.h"

#include "runtime/data/pair_collator.h"
#include "runtime/data/row_collator.h"

namespace braid {
namespace {

// A stop vote takes up to two more steps to reach all ranks.
constexpr size_t kLookaheadBatches = 4;
constexpr size_t kPrefetchedBatches = kLookaheadBatches + 1;

std::unique_ptr<Collator> collator_for(const SampleOrder& order, BatchShape shape, Share replica,
                                       at::Device device, int64_t end) {
  const auto lookup = [order, end](int64_t id) {
    return id < end ? std::optional(order.at(id)) : std::nullopt;
  };
  if (order.has_preference_pairs())
    return std::make_unique<PairCollator>(lookup, shape, replica, device);
  return make_row_collator(order, lookup, shape, replica, device);
}

BatchLoader::Sampler equal_batches(Interval samples, int64_t size) {
  return [=, next = GlobalBatch{{0, samples.begin}}]() mutable -> std::optional<GlobalBatch> {
    next = {{next.sample_ids.end, next.sample_ids.end + size}, next.number + 1};
    return next.sample_ids.begin < samples.end ? std::optional(next) : std::nullopt;
  };
}

}  // namespace

BatchLoader::BatchLoader(const SampleOrder& order, Interval sample_range, BatchShape shape,
                         Share replica, at::Device device)
    : BatchLoader(order, equal_batches(sample_range, shape.global_batch), shape, replica, device,
                  sample_range.end) {}

BatchLoader::BatchLoader(const SampleOrder& order, Sampler sampler, BatchShape shape, Share replica,
                         at::Device device, int64_t end)
    : collator_(collator_for(order, shape, replica, device, end)),
      replicas_(replica.count),
      parts_(shape.part.count),
      sampler_(std::move(sampler)) {
  read_ahead();
}

void BatchLoader::read_ahead() {
  while (ready_.size() + pending_.size() < kPrefetchedBatches) {
    const std::optional<GlobalBatch> batch = sampler_();
    if (!batch) return;
    // Staged here, so that the reader thread makes no CUDA call.
    auto read = [staged = collator_->stage(batch->sample_ids)]() mutable {
      staged->read();
      return std::move(staged);
    };
    pending_.push_back({batch->number, reader_.run(std::move(read))});
  }
}

void BatchLoader::collect(size_t count) {
  for (; ready_.size() < count && !pending_.empty() && !error_; pending_.pop_front()) {
    try {
      ready_.push_back(pending_.front().staged.get());
    } catch (const ChangedFile& error) {
      error_ = {error.what()};
    } catch (const InputError& error) {
      error_ = {error.what(), pending_.front().number};
    }
  }
}

const std::optional<BatchLoader::LoadError>& BatchLoader::look_ahead() {
  collect(kLookaheadBatches);
  return error_;
}

std::span<const Batch> BatchLoader::next(int64_t step) {
  collect(1);
  if (ready_.empty() && error_) throw InputError(error_->message);
  require(!ready_.empty(), "the loader has no batch left");
  const std::shared_ptr<StagedBatch> staged = std::move(ready_.front());
  ready_.pop_front();
  batches_ = staged->upload(step);
  read_ahead();
  return batches_;
}

double BatchLoader::own_load() const {
  const Collator::Counts counts = collator_->counts();
  return static_cast<double>(counts.own_tokens * replicas_ * parts_) /
         static_cast<double>(counts.global_tokens);
}

void BatchLoader::count_labels(const Communicator& ranks, bool is_local) {
  counted_labels_ = collator_->count_labels(ranks, replicas_ * (is_local ? 1 : parts_));
}

}  // namespace braid
