#pragma once

#include "kernels/operands.h"
#include "kernels/outlet.h"

// How this folder's operations serve an Outlet.
namespace braid {

// The reference form: takes a float result there, and returns it in `dtype` or in FP8.
at::Tensor reference_delivery(const at::Tensor& result, at::ScalarType dtype, const Outlet& outlet);

// The fused form, for one launch of a kernel that goes by strips.
class Delivery {
 public:
  struct Plan {
    at::Tensor like;    // has the result's rows, dtype and device
    int64_t width = 0;  // of the result
    at::Tensor values;  // if defined, gets the result as it is, also beside an FP8 one
    int parts = 1;      // the kernel gives this many packs, a row's part apart, for each Spot
    bool needs_whole_rows = false;
    std::vector<at::Tensor> totals;  // to which further sums of the kernel's own are added
  };

  Delivery(Kernels kernels, const Outlet& outlet, Plan plan);

  const fused::Strips& strips() const { return strips_; }
  Grid grid() const;
  fused::Outlet outlet() const;

  // Where the kernel leaves its sums for one of the plan's totals. Null if that is undefined.
  float* sums_for(const at::Tensor& total) const;

  const at::Tensor& values() const { return plan_.values; }

  // Call after the launch. Returns the FP8 result, or else the values.
  at::Tensor finish() const;

 private:
  Kernels kernels_;
  Outlet outlet_;
  Plan plan_;
  fused::Strips strips_;
  at::Tensor fp8_;
  at::Tensor sums_;  // [totals, strips, width]
};

// Room for a result with the rows of `like`, unless the outlet takes it in FP8.
at::Tensor room_unless_cast(const Outlet& outlet, const at::Tensor& like, int64_t width);

}  // namespace braid
