#include "kernels/cpu/thin_product.h"

#include <ATen/ops/zeros.h>

#include <vector>

#include "kernels/cpu/panel.h"
#include "kernels/cpu/tasks.h"
#include "utils/integers.h"

// The factors change places: the weights are the left one of a PanelProduct, and the rows are its
// panels' columns.
namespace braid::cpu {
namespace {

constexpr int64_t kOutputsOfATask = 48;
constexpr int64_t kTermsOfASum = 256;  // longer ones round worse

// [panels, depth, kPanelWidth]
at::Tensor rows_as_panels(const at::Tensor& rows) {
  at::Tensor panels =
      at::zeros({divide_up(rows.size(0), kPanelWidth), rows.size(1), kPanelWidth}, at::kFloat);
  const Matrix source{rows.const_data_ptr<float>(), rows.stride(0), rows.stride(1)};
  for (int64_t top = 0; top < rows.size(0); top += kPanelWidth) {
    copy_matrix(source.from(top, 0).transposed(), rows.size(1),
                std::min(kPanelWidth, rows.size(0) - top),
                panels.data_ptr<float>() + top * rows.size(1), kPanelWidth);
  }
  return panels;
}

}  // namespace

void multiply_thin(const Product& product) {
  const at::Tensor panels = rows_as_panels(product.left.values);
  const at::Tensor& right = product.right.values;
  const Matrix weights{right.const_data_ptr<float>(), right.stride(1)};
  const at::Tensor& output = product.output;
  const int64_t depth = right.size(0);
  const int64_t width = panels.size(0) * kPanelWidth;
  share_tasks(divide_up(output.size(1), kOutputsOfATask), [&]() -> Worker {
    return [&, sums = std::vector<float>(kOutputsOfATask * width)](int64_t task) mutable {
      const int64_t first = task * kOutputsOfATask;
      const int64_t count = std::min(kOutputsOfATask, output.size(1) - first);
      const Matrix so_far{sums.data(), width};
      for (int64_t k = 0; k < depth; k += kTermsOfASum) {
        multiply_panel({.rows = count,
                        .depth = std::min(kTermsOfASum, depth - k),
                        .left = weights.from(first, k),
                        .panel = {panels.const_data_ptr<float>() + k * kPanelWidth, kPanelWidth},
                        .output = sums.data(),
                        .output_step = width,
                        .addend = k > 0 ? so_far : Matrix(),
                        .panels = panels.size(0),
                        .panel_step = depth * kPanelWidth});
      }
      copy_matrix(so_far.transposed(), output.size(0), count, output.data_ptr<float>() + first,
                  output.stride(0));
    };
  });
  if (product.bias.defined()) output.add_(product.bias);
  if (product.addend.defined()) output.add_(product.addend);
}

}  // namespace braid::cpu
