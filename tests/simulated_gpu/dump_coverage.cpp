// Linked into the programs of a build with BRAID_COVERAGE.
#include <unistd.h>

// NOLINTBEGIN: gcov's and the linker's names
extern "C" void __gcov_dump();

extern "C" [[noreturn]] void __wrap__Exit(int status) {
  __gcov_dump();
  _exit(status);
}
// NOLINTEND
