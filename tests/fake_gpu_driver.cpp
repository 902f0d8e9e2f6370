// NOLINTBEGIN(readability-identifier-naming): the CUDA driver's names
extern "C" int cuInit(unsigned /*flags*/) { return 0; }

extern "C" int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}
// NOLINTEND(readability-identifier-naming)
