#include "parallel/context/held_batch.h"

#include <ATen/ops/cat.h>

#include "parallel/context/zigzag.h"
#include "utils/upload.h"

namespace braid {

Batch held_batch(const Batch& whole, Share context) {
  if (context.count == 1) return whole;
  const Zigzag zigzag{whole.tokens.size(1), context};
  Batch held = whole;
  for (at::Tensor* field : {&held.tokens, &held.labels, &held.positions, &held.places}) {
    *field = at::cat({field->narrow(1, zigzag.front().begin, zigzag.run()),
                      field->narrow(1, zigzag.back().begin, zigzag.run())},
                     1);
  }
  if (!whole.documents.defined()) return held;
  if (!held.host_documents.defined()) held.host_documents = whole.documents.cpu();
  held.documents =
      upload(zigzag.held_documents(documents_of_whole_samples(held)), whole.documents.device());
  return held;
}

std::span<const int32_t> documents_of_whole_samples(const Batch& batch) {
  const at::Tensor& bounds = batch.host_documents;
  if (!bounds.defined()) return {};
  return {bounds.const_data_ptr<int32_t>(), static_cast<size_t>(bounds.numel())};
}

}  // namespace braid
