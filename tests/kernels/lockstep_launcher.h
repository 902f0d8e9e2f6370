#pragma once

#include "kernels/kernels.h"

namespace braid::test {

// Runs a fused kernel as a GPU does, with several lanes to a row; here they are threads that meet
// at a barrier. The CPU's own launcher has one lane, and would hide a fault in striding or in a
// reduction.
void launch_in_lockstep(const fused::Launch& launch);

}  // namespace braid::test
