#pragma once

#include "runtime/checkpoint/tensor_reader.h"
#include "runtime/engine.h"

// An Engine's sharded state dict: master weights, buffers, the optimizer's state and FP8's amaxes.
// No collectives.
namespace braid {

// What an Engine's steps change of the model: its master weights, and its buffers.
ShardedTensors model_state(const Engine& engine);

ShardedTensors training_state(const Engine& engine);

// Whose state a checkpoint has. That of another optimizer is of no use, and the job's starts at
// zero.
enum class SavedOptimizer : uint8_t { same, other };

// Loads all but the weights, from the tensors whose names start with `prefix`.
void load_optimizer_state(const TensorIndex& index, TensorReader& reader, const Engine& engine,
                          SavedOptimizer saved = SavedOptimizer::same,
                          const std::string& prefix = "");

// Loads the tensors that the checkpoint has, and zeroes the others.
void read_or_zero(const TensorIndex& index, TensorReader& reader, const ShardedTensors& tensors);

ShardedTensors with_prefix(const std::string& prefix, ShardedTensors tensors);
ShardedTensors joined(ShardedTensors first, const ShardedTensors& second);

}  // namespace braid
