#pragma once

#include "kernels/epilogue.h"
#include "kernels/operands.h"

// The host side of Epilogue, for this folder's operations.
namespace braid {

// The reference form: applies `epilogue` to a float result, and returns it in `dtype` or in FP8.
at::Tensor reference_epilogue(const at::Tensor& result, at::ScalarType dtype,
                              const Epilogue& epilogue);

// The fused form, for one launch: allocates the FP8 output and partial sums, and reduces the sums.
class FusedEpilogue {
 public:
  struct Plan {
    at::Tensor like;    // has the result's rows, dtype and device
    int64_t width = 0;  // of the result
    at::Tensor values;  // if defined, gets the uncast result, even with an FP8 output
    int parts = 1;      // output packs per PackCoord, width / parts columns apart
    bool needs_whole_rows = false;
    bool can_transpose = true;       // the kernel gives its strips to EpilogueWriter::finish
    std::vector<at::Tensor> totals;  // accumulators for the kernel's other column sums
  };

  FusedEpilogue(Kernels kernels, const Epilogue& epilogue, Plan plan);

  const fused::Strips& strips() const { return strips_; }
  Grid grid() const;
  fused::Epilogue epilogue() const;

  // Where the kernel writes its partial sums for one of the plan's totals; null if it is undefined.
  float* sums_for(const at::Tensor& total) const;

  const at::Tensor& values() const { return plan_.values; }

  // Call after the launch. Returns the FP8 result, or else the values.
  at::Tensor finish() const;

 private:
  Kernels kernels_;
  Epilogue epilogue_;
  Plan plan_;
  fused::Strips strips_;
  at::Tensor fp8_;
  at::Tensor transposed_;
  at::Tensor sums_;  // [totals, strips, width]
};

// An output with the rows of `like`; undefined if the epilogue casts to FP8.
at::Tensor empty_unless_fp8(const Epilogue& epilogue, const at::Tensor& like, int64_t width);

}  // namespace braid
