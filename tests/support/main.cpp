#include <ATen/Parallel.h>
#include <gtest/gtest.h>
#include <malloc.h>

#include <cstdlib>

#include "utils/host.h"

int main(int argc, char** argv) {
  at::set_num_threads(1);  // ranks are threads already
  // As in braid: freed tensors keep their pages.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  // Tests run side by side, so the threads of the programs that they start must not spin.
  setenv("OMP_WAIT_POLICY", "passive", /*replace=*/0);
  setenv("HF_HUB_OFFLINE", "1", /*replace=*/1);  // a missing folder may look like a name there
  testing::InitGoogleTest(&argc, argv);
  braid::fast_exit(RUN_ALL_TESTS());
}
