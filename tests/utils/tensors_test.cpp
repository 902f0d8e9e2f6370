#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>

#include <thread>

#include "tests/support/agreement.h"
#include "tests/support/storage_watch.h"
#include "utils/autograd.h"
#include "utils/memory_buffer.h"
#include "utils/viewless.h"

namespace braid::test {
namespace {

TEST(GlobalMemoryBuffer, GivesTheShapeAndDtypeAskedFor) {
  GlobalMemoryBuffer buffer(at::kCPU);
  const at::Tensor tensor = buffer.get_tensor({3, 2}, at::kFloat, "test");
  EXPECT_EQ(tensor.sizes(), at::IntArrayRef({3, 2}));
  EXPECT_EQ(tensor.scalar_type(), at::kFloat);
  EXPECT_TRUE(tensor.is_contiguous());
}

TEST(GlobalMemoryBuffer, AliasesByNameAndDtypeAndOnlyGrows) {
  GlobalMemoryBuffer buffer(at::kCPU);
  const at::Tensor first = buffer.get_tensor({6}, at::kFloat, "a");
  EXPECT_EQ(buffer.get_tensor({2, 2}, at::kFloat, "a").data_ptr(), first.data_ptr());
  EXPECT_NE(buffer.get_tensor({6}, at::kFloat, "b").data_ptr(), first.data_ptr());
  EXPECT_NE(buffer.get_tensor({6}, at::kLong, "a").data_ptr(), first.data_ptr());
  const at::Tensor grown = buffer.get_tensor({100}, at::kFloat, "a");
  EXPECT_EQ(grown.numel(), 100);
  EXPECT_EQ(buffer.get_tensor({6}, at::kFloat, "a").data_ptr(), grown.data_ptr());
}

TEST(Viewless, LeavesATensorThatIsNoView) {
  const at::Tensor tensor = noise({3, 4}, 1);
  EXPECT_TRUE(make_viewless_tensor(tensor, true, true).is_same(tensor));
  EXPECT_TRUE(make_viewless_tensor(tensor, true, false).is_same(tensor));
}

TEST(Viewless, SharesAViewsDataAndKeepsTheGraphOnRequest) {
  const at::Tensor leaf = noise({3, 4}, 1).requires_grad_();
  const at::Tensor view = leaf.mul(2).view({12});
  for (const bool keep_graph : {false, true}) {
    const at::Tensor made = make_viewless_tensor(view, true, keep_graph);
    EXPECT_FALSE(made.is_view());
    EXPECT_EQ(made.data_ptr(), view.data_ptr());
    EXPECT_TRUE(made.equal(view));
    made.sum().backward();
    EXPECT_EQ(leaf.grad().defined(), keep_graph);
  }
  EXPECT_TRUE(leaf.grad().equal(at::ones({3, 4}).mul(2)));
  EXPECT_FALSE(make_viewless_tensor(view, false, false).requires_grad());
}

TEST(Viewless, AssertionReturnsItsArgumentOrThrows) {
  const at::Tensor tensor = noise({3, 4}, 1);
  EXPECT_TRUE(assert_viewless_tensor(tensor).is_same(tensor));
  const std::vector<at::Tensor> list = assert_viewless_tensor(std::vector(3, tensor));
  ASSERT_EQ(list.size(), 3U);
  for (const at::Tensor& item : list) EXPECT_TRUE(item.is_same(tensor));
  EXPECT_THROW(assert_viewless_tensor(tensor[0]), std::invalid_argument);
  EXPECT_THROW(assert_viewless_tensor(std::vector{tensor, tensor[0]}), std::invalid_argument);
}

TEST(Viewless, DataCanBeReplacedUnlessItIsAView) {
  const at::Tensor tensor = at::zeros({3, 4});
  const at::Tensor data = noise({3, 4}, 1).to(at::kDouble);
  safely_set_viewless_tensor_data(tensor, data);
  EXPECT_TRUE(tensor.equal(data));
  EXPECT_THROW(safely_set_viewless_tensor_data(tensor[0], data), std::invalid_argument);
}

TEST(Viewless, AFreedOutputStillBackpropagates) {
  const at::Tensor leaf = noise({3, 4}, 1).requires_grad_();
  const at::Tensor output = make_viewless_tensor(leaf.mul(2).view({12}), true, true);
  const StorageWatch memory(output);
  free_tensor_data(output);
  EXPECT_FALSE(memory.is_alive());
  run_backward(output, at::ones({12}));
  EXPECT_TRUE(leaf.grad().equal(at::ones({3, 4}).mul(2)));
}

TEST(AttachBackward, ForwardsWithoutBackwardLeakNothing) {
  const at::Tensor leaf = noise({4}, 1).requires_grad_();
  std::vector<StorageWatch> outputs;
  for (int i = 0; i < 1000; ++i) {
    const at::Tensor output = leaf.detach().exp();
    outputs.emplace_back(
        attach_backward(leaf, output, [output](const at::Tensor& dy) { return dy.mul(output); }));
  }
  EXPECT_EQ(std::ranges::count_if(outputs, &StorageWatch::is_alive), 0);
}

TEST(AttachBackward, RunsOnceOnTheCallingThreadAndThenLetsGo) {
  std::thread::id ran_on;
  at::Tensor saved = noise({4}, 1);
  const StorageWatch memory(saved);
  const at::Tensor output =
      attach_backward({}, at::ones({4}), [&, kept = std::move(saved)](const at::Tensor&) {
        ran_on = std::this_thread::get_id();
        return kept;
      });
  EXPECT_TRUE(memory.is_alive());
  std::thread other([&] { run_backward(output, at::ones({4})); });
  const std::thread::id caller = other.get_id();
  other.join();
  EXPECT_EQ(ran_on, caller);
  EXPECT_FALSE(memory.is_alive());
  EXPECT_THROW(run_backward(output, at::ones({4})), std::invalid_argument);
}

}  // namespace
}  // namespace braid::test
