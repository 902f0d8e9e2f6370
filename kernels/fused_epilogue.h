#pragma once

#include "kernels/epilogue.h"
#include "kernels/operands.h"

// How this folder's operations serve an Outlet.
namespace braid {

// The reference form: takes a float result there, and returns it in `dtype` or in FP8.
at::Tensor reference_epilogue(const at::Tensor& result, at::ScalarType dtype,
                              const Epilogue& epilogue);

// The fused form, for one launch of a kernel that goes by strips.
class FusedEpilogue {
 public:
  struct Plan {
    at::Tensor like;    // has the result's rows, dtype and device
    int64_t width = 0;  // of the result
    at::Tensor values;  // if defined, gets the result as it is, also beside an FP8 one
    int parts = 1;      // the kernel gives this many packs, a row's part apart, for each Spot
    bool needs_whole_rows = false;
    std::vector<at::Tensor> totals;  // to which further sums of the kernel's own are added
  };

  FusedEpilogue(Kernels kernels, const Epilogue& epilogue, Plan plan);

  const fused::Strips& strips() const { return strips_; }
  Grid grid() const;
  fused::Epilogue epilogue() const;

  // Where the kernel leaves its sums for one of the plan's totals. Null if that is undefined.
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
  at::Tensor sums_;  // [totals, strips, width]
};

// Room for a result with the rows of `like`, unless the outlet takes it in FP8.
at::Tensor empty_unless_fp8(const Epilogue& epilogue, const at::Tensor& like, int64_t width);

}  // namespace braid
