#include <ATen/Parallel.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "utils/host.h"

int main(int argc, char** argv) {
  at::set_num_threads(1);  // ranks are threads already
  // Tests run side by side, so the threads of the programs that they start must not spin.
  setenv("OMP_WAIT_POLICY", "passive", /*replace=*/0);
  testing::InitGoogleTest(&argc, argv);
  braid::exit_at_once(RUN_ALL_TESTS());
}
