#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/checkpoint/tensor_reader.h"
#include "runtime/hugging_face/tokenizer.h"
#include "runtime/model/architecture.h"

namespace braid {

// A checkpoint or a Hugging Face folder, which is known to list its model's weights. Damage is an
// UnreadableFile, here or when they are read.
struct SavedModel {
  std::filesystem::path folder;
  ModelConfig model;  // resolved
  Manifest manifest;  // a Hugging Face folder has only the index

  static SavedModel open_checkpoint(const std::filesystem::path& folder);
  static SavedModel open_hugging_face(const std::filesystem::path& folder);

  bool is_checkpoint() const { return !manifest.config.is_null(); }

  // What whoever takes its weights should be told.
  std::optional<std::string> caveat() const;

  // What it was trained in or, in a Hugging Face folder, is stored in.
  c10::ScalarType dtype() const;

  // `reader` is of this one's index.
  Tokenizer read_tokenizer(TensorReader& reader) const;
};

// The files as state, for the one rank that saves them.
ShardedTensors tokenizer_tensors(const Tokenizer& tokenizer);

}  // namespace braid
