braid_library(braid_utils
  autograd.cpp files.cpp host.cpp instant.cpp memory_buffer.cpp partition.cpp text.cpp viewless.cpp
  USES LibTorch::cpu Threads::Threads
  CUDA gpu_cuda.cpp
  NO_CUDA gpu_absent.cpp)
