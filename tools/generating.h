#pragma once

#include <cxxopts.hpp>

#include "runtime/inference/sampling.h"
#include "runtime/sources/saved_model.h"

// What `braid sample` and `braid chat` share.
namespace braid {

// --temperature, --top-k, --top-p, --seed and --device.
void add_sampling_flags(cxxopts::Options& options);
SamplingParams sampling_flags(const cxxopts::ParseResult& flags);

// In fp32 on a CPU, and in bf16 on a GPU. `reader` reads `saved`'s tensors.
std::unique_ptr<Decoder> load_decoder(const SavedModel& saved, TensorReader& reader,
                                      at::Device device, int64_t context);

}  // namespace braid
