#include "parallel/comm/partitioned_tensor.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "utils/partition.h"

namespace braid {
namespace {

Interval own_slice(at::IntArrayRef shape, const Communicator& group) {
  return uniform_part(product(shape), group.size(), group.rank());
}

at::Tensor cut_own_slice(const at::Tensor& tensor, const Communicator& group) {
  const Interval slice = own_slice(tensor.sizes(), group);
  const at::Tensor flat = tensor.variable_data().contiguous().view(-1);
  return group.size() == 1 ? flat : flat.slice(0, slice.begin, slice.end).clone();
}

}  // namespace

PartitionedTensor::PartitionedTensor(const at::Tensor& tensor, const Communicator& group)
    : PartitionedTensor(tensor.sizes().vec(), cut_own_slice(tensor, group), group) {}

PartitionedTensor::PartitionedTensor(std::vector<int64_t> shape, at::Tensor local,
                                     const Communicator& group)
    : shape_(std::move(shape)), local_(std::move(local)), group_(&group) {}

PartitionedTensor PartitionedTensor::empty(at::IntArrayRef shape, const at::TensorOptions& options,
                                           const Communicator& group) {
  return {shape.vec(), at::empty({own_slice(shape, group).size()}, options), group};
}

PartitionedTensor PartitionedTensor::from_meta(const at::Tensor& meta, const at::Tensor& local_data,
                                               const Communicator& group) {
  const at::Tensor numbers = meta.cpu();
  const at::Tensor sizes = numbers.narrow(0, 1, numbers[0].item<int64_t>()).contiguous();
  const auto* const first = sizes.const_data_ptr<int64_t>();
  PartitionedTensor tensor({first, first + sizes.numel()}, local_data, group);
  require(tensor.to_meta().equal(numbers) &&
              local_data.numel() == own_slice(tensor.shape_, group).size(),
          "this slice was not cut for rank ", group.rank(), " of ", group.size());
  return tensor;
}

at::Tensor PartitionedTensor::to_meta() const {
  std::vector<int64_t> meta{std::ssize(shape_)};
  for (const int64_t size : shape_) meta.push_back(size);
  meta.push_back(group_->size());
  meta.push_back(group_->rank());
  for (const int64_t boundary : partition_uniform(product(shape_), group_->size())) {
    meta.push_back(boundary);
  }
  return at::tensor(meta);
}

at::Tensor PartitionedTensor::full(GlobalMemoryBuffer& scratch) const {
  const int parts = group_->size();
  if (parts == 1) return local_.view(shape_);
  at::Tensor whole = at::empty(shape_, local_.options());
  if (whole.numel() % parts == 0) {
    group_->all_gather(whole, local_).wait();
    return whole;
  }
  // Uneven slices travel padded to the longest.
  const at::Tensor padded = scratch.get_tensor({parts, divide_up(whole.numel(), parts)},
                                               local_.scalar_type(), "partitioned tensor");
  padded[group_->rank()].narrow(0, 0, local_.numel()).copy_(local_);
  group_->all_gather(padded, padded[group_->rank()]).wait();
  for (int part = 0; part < parts; ++part) {
    const Interval slice = uniform_part(whole.numel(), parts, part);
    whole.view(-1).slice(0, slice.begin, slice.end).copy_(padded[part].narrow(0, 0, slice.size()));
  }
  return whole;
}

}  // namespace braid
