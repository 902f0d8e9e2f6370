#pragma once

#include <cstddef>
#include <string>
#include <vector>

// What scripts/simulate_gpu's flags ask for. They arrive as SIMULATED_GPU_* variables.
namespace simulated_gpu {

// From the CUDA Programming Guide's "Technical Specifications per Compute Capability", and the
// cards' data sheets.
struct Card {
  const char* flag;
  const char* name;
  int capability;  // 90 for sm90
  int multiprocessors;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
  int shared_kib_per_block;  // for a kernel that opts in
  int l2_mib;
  size_t memory_mib;
};

struct Settings {
  Card card;
  std::vector<int> gpus;  // those that CUDA_VISIBLE_DEVICES leaves
  size_t value_bytes;     // work with a larger operand is checked, but not computed

  bool computes_everything() const;
};

const Settings& settings();

// For `--break NAME=N`: true from the Nth call on.
bool is_broken(const std::string& name);

}  // namespace simulated_gpu
