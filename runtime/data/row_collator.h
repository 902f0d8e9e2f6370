#pragma once

#include "runtime/data/collator.h"

namespace braid {

// Gives each sample a row of sequence_length tokens, at fixed device addresses. Each run of
// micro_batch * replicas samples is split among the part's replicas in order, as in Megatron.
// `order` says whether samples have masks or isolated documents.
std::unique_ptr<Collator> make_row_collator(const SampleOrder& order, Collator::SampleLookup lookup,
                                            BatchShape shape, Share replica, at::Device device);

}  // namespace braid
