#include "runtime/data/pair_collator.h"

#include <ATen/ops/empty_like.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros_like.h>

#include <bit>
#include <queue>

#include "utils/hash.h"
#include "utils/upload.h"

namespace braid {
namespace {

enum Count : uint8_t { kLabels, kChosenLabels, kPairs, kCounts };

struct SizedPair {
  int64_t id;
  int64_t tokens;  // that the model reads: all but each sequence's last
};

// Longest-processing-time scheduling into groups of equally many pairs. The first group tends to
// get the most tokens.
std::vector<std::vector<SizedPair>> balanced_groups(std::vector<SizedPair> pairs, int64_t count) {
  const auto size = static_cast<size_t>(divide(std::ssize(pairs), count));
  std::ranges::stable_sort(pairs, std::greater(), &SizedPair::tokens);
  using Load = std::pair<int64_t, int64_t>;  // tokens, and the group
  std::priority_queue<Load, std::vector<Load>, std::greater<>> lightest;
  for (int64_t group = 0; group < count; ++group) lightest.emplace(0, group);
  std::vector<std::vector<SizedPair>> groups(count);
  for (const SizedPair& pair : pairs) {
    const auto [tokens, group] = lightest.top();
    lightest.pop();
    groups[group].push_back(pair);
    if (groups[group].size() < size) lightest.emplace(tokens + pair.tokens, group);
  }
  return groups;
}

// One micro-batch on the host, with a vector for each of a Batch's fields.
struct PackedRow {
  std::vector<int64_t> tokens;
  std::vector<int64_t> labels;
  std::vector<int64_t> positions;
  std::vector<int64_t> sample_positions;
  std::vector<int64_t> sequence_ids;
  std::vector<int32_t> cu_seqlens{0};
  int64_t max_seqlen = 0;
  int64_t unmasked = 0;

  // `text` has one token more than the document, and `masked` is the same with its loss mask.
  // Returns the unmasked labels.
  int64_t add_document(std::span<const int64_t> text, std::span<const int64_t> masked,
                       int64_t sequence, int64_t first_place) {
    const int64_t length = std::ssize(text) - 1;
    for (int64_t position = 0; position < length; ++position) {
      tokens.push_back(text[position]);
      labels.push_back(masked[position + 1]);
      positions.push_back(position);
      sample_positions.push_back(first_place + position);
    }
    sequence_ids.resize(tokens.size(), sequence);
    cu_seqlens.push_back(static_cast<int32_t>(tokens.size()));
    max_seqlen = std::max(max_seqlen, length);
    const int64_t own = length - std::ranges::count(masked.subspan(1), kMaskedLabel);
    unmasked += own;
    return own;
  }

  // In documents that the model has positions for.
  void pad(int64_t length, int64_t longest_document, int64_t sequence) {
    while (std::ssize(tokens) < length) {
      const int64_t count = std::min(length - std::ssize(tokens), longest_document) + 1;
      add_document(std::vector<int64_t>(count), std::vector(count, kMaskedLabel), sequence, 0);
    }
  }
};

}  // namespace

int64_t padded_length(int64_t tokens, int64_t multiple, bool on_gpu) {
  constexpr uint64_t kLengthsInAnOctave = 8;
  constexpr uint64_t kSmallestGpuStep = 64;
  const auto least = static_cast<uint64_t>(std::max<int64_t>(tokens, 1));
  const uint64_t step =
      on_gpu ? std::max(std::bit_floor(least) / kLengthsInAnOctave, kSmallestGpuStep) : 1;
  return round_up(round_up(static_cast<int64_t>(least), static_cast<int64_t>(step)), multiple);
}

class PairCollator::Staged final : public StagedBatch {
 public:
  Staged(PairCollator& collator, Interval sample_ids)
      : collator_(collator), shape_(collator.shape_), sample_ids_(sample_ids) {}

  void read() override {
    choose_own_pairs();
    std::vector<SamplePieces> wanted;
    for (const int64_t id : ids_) {
      const std::optional<SampleOrder::Choice> pair = collator_.lookup_(id);
      wanted.push_back(SamplePieces::of(pair));
      keys_.push_back(pair ? std::optional(ReferenceLogProbs::key_of(*pair)) : std::nullopt);
    }
    read_checked(wanted, [&] {
      for (int64_t first = 0; first < std::ssize(wanted); first += shape_.micro_batch)
        pack(wanted, first);
    });
  }

  // One H2D copy for each dtype.
  std::span<const Batch> upload(int64_t step) override {
    constexpr int64_t kRowSampleId = 0;
    flat_.insert(flat_.end(), {step, kRowSampleId});
    flat_.insert(flat_.end(), counts_.begin(), counts_.end());
    const at::Device device = collator_.device_;
    const at::Tensor flat = braid::upload(flat_, device);
    const at::Tensor scalars = flat.slice(0, -2 - kCounts);
    const at::Tensor host_bounds = braid::upload(cu_seqlens_, at::kCPU);
    const at::Tensor bounds = braid::upload(cu_seqlens_, device);
    const at::Tensor reference =
        braid::upload(reference_values(), device).view({-1, shape_.micro_batch, 2});
    const at::Tensor log_probs = at::zeros_like(reference);
    const at::Tensor answer_lengths = at::zeros_like(reference);
    const at::Tensor divisors = at::ones({kCounts}, device);
    collator_.batches_.clear();
    for (int64_t i = 0; i < std::ssize(rows_); ++i) {
      const RowPlace& row = rows_[i];
      const at::Tensor planes =
          flat.slice(0, row.planes.begin, row.planes.end).view({kPlanes, 1, -1});
      collator_.batches_.push_back(
          {.tokens = planes[0],
           .labels = planes[1],
           .positions = planes[2],
           .sample_positions = planes[3],
           .sample_ids = scalars.narrow(0, 1, 1),
           .step = scalars[0],
           .token_count = divisors[kLabels],
           .cu_seqlens = bounds.slice(0, row.bounds.begin, row.bounds.end),
           .host_cu_seqlens = host_bounds.slice(0, row.bounds.begin, row.bounds.end),
           .max_seqlen = row.max_seqlen,
           .max_labels = padded_length(row.labels, 1, device.is_cuda()),
           .pairs = PackedPairs{planes[4], reference[i], divisors[kPairs], divisors[kChosenLabels],
                                log_probs[i], answer_lengths[i]}});
    }
    collator_.counts_ = {counts_[kLabels], own_tokens_, global_tokens_};
    collator_.own_ids_ = ids_;
    collator_.own_counts_ = scalars.slice(0, 2);
    collator_.divisors_ = divisors;
    return collator_.batches_;
  }

 private:
  static constexpr int64_t kPlanes = 5;

  struct RowPlace {
    Interval planes;  // in flat_
    Interval bounds;  // in cu_seqlens_
    int64_t max_seqlen;
    int64_t labels;
  };

  // Every replica deals out its whole part. The groups rotate at random, or one replica would
  // always be the slowest.
  void choose_own_pairs() {
    const int64_t part = divide(sample_ids_.size(), shape_.part.count);
    std::vector<SizedPair> of_part;
    for (int64_t id = sample_ids_.begin; id < sample_ids_.end; ++id) {
      SizedPair pair{id, 0};
      for (const Interval piece : SamplePieces::of(collator_.lookup_(id)).pieces)
        pair.tokens += piece.size() - 1;
      global_tokens_ += pair.tokens;
      if ((id - sample_ids_.begin) / part == shape_.part.index) of_part.push_back(pair);
    }
    const auto [replica, replicas] = collator_.replica_;
    const auto turn = static_cast<int64_t>(random_bits(0, sample_ids_.begin) % replicas);
    std::vector<SizedPair> own =
        balanced_groups(std::move(of_part), replicas)[(replica + turn) % replicas];
    const int64_t micro_batches = divide(std::ssize(own), shape_.micro_batch);
    for (const std::vector<SizedPair>& group : balanced_groups(std::move(own), micro_batches)) {
      for (const SizedPair& pair : group) {
        ids_.push_back(pair.id);
        own_tokens_ += pair.tokens;
      }
    }
  }

  // The row has one sample id, 0, so a token's place tells its pair too. Randomness is keyed by it.
  void pack(const std::vector<SamplePieces>& wanted, int64_t first) {
    PackedRow row;
    for (int64_t pair = 0; pair < shape_.micro_batch; ++pair) {
      const auto& [samples, pieces] = wanted[first + pair];
      for (int64_t side = 0; side < std::ssize(pieces); ++side) {
        std::vector<int64_t> text(pieces[side].size());
        samples->corpus().read(pieces[side].begin, text);
        std::vector<int64_t> masked = text;
        samples->corpus().mask(pieces[side].begin, masked);
        const int64_t first_place = (2 * ids_[first + pair] + side) * shape_.sequence_length;
        const int64_t labels = row.add_document(text, masked, 2 * pair + side, first_place);
        if (side == 0) counts_[kChosenLabels] += labels;
      }
      if (samples != nullptr) ++counts_[kPairs];
    }
    counts_[kLabels] += row.unmasked;
    row.pad(padded_length(std::ssize(row.tokens), shape_.pairs.length_multiple,
                          collator_.device_.is_cuda()),
            shape_.sequence_length, 2 * shape_.micro_batch);
    append(row);
  }

  void append(const PackedRow& row) {
    rows_.push_back(
        {{std::ssize(flat_), std::ssize(flat_) + kPlanes * std::ssize(row.tokens)},
         {std::ssize(cu_seqlens_), std::ssize(cu_seqlens_) + std::ssize(row.cu_seqlens)},
         row.max_seqlen,
         row.unmasked});
    for (const auto* const plane :
         {&row.tokens, &row.labels, &row.positions, &row.sample_positions, &row.sequence_ids})
      flat_.insert(flat_.end(), plane->begin(), plane->end());
    cu_seqlens_.insert(cu_seqlens_.end(), row.cu_seqlens.begin(), row.cu_seqlens.end());
  }

  std::vector<double> reference_values() const {
    std::vector<double> values(2 * keys_.size());
    const ReferenceLogProbs* const known = shape_.pairs.reference;
    for (auto place = values.begin(); const std::optional<int64_t>& key : keys_) {
      if (known != nullptr && key) std::ranges::copy(known->at(*key), place);
      place += 2;
    }
    return values;
  }

  PairCollator& collator_;
  const BatchShape& shape_;
  Interval sample_ids_;
  int64_t global_tokens_ = 0;
  int64_t own_tokens_ = 0;
  std::vector<int64_t> ids_;                  // this replica's
  std::vector<std::optional<int64_t>> keys_;  // of those that are pairs
  std::array<int64_t, kCounts> counts_{};
  std::vector<RowPlace> rows_;
  std::vector<int64_t> flat_;
  std::vector<int32_t> cu_seqlens_;
};

std::shared_ptr<StagedBatch> PairCollator::stage(Interval sample_ids) {
  return std::make_shared<Staged>(*this, sample_ids);
}

at::Tensor PairCollator::count_labels(const Communicator& ranks, int64_t replicas) {
  const at::Tensor all = at::empty_like(own_counts_);
  ranks.all_reduce(all, own_counts_).wait();
  all.floor_divide_(divide(ranks.size(), replicas));
  divisors_.copy_(all).clamp_min_(1);
  return all[kPairs];
}

}  // namespace braid
