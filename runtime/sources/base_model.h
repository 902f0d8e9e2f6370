#pragma once

#include "parallel/mesh.h"
#include "runtime/config/config.h"
#include "runtime/sources/saved_model.h"

// A checkpoint leaves out the frozen weights that came from a Hugging Face model, its base. These
// find the base again, and check it by its content. They throw InputError, and never
// UnreadableFile: a bad base does not make the checkpoint corrupt.
namespace braid {

// Where a user says that the base now is.
struct BasePlace {
  std::optional<std::string> folder;
  const char* option = "--base";  // that gives it, for messages
};

// By model.pretrained.
BasePlace base_place_of(const Config& config);

// `saved`, whose index then has all of its weights. Call verify_base() on the result's base.
SavedModel with_base(SavedModel saved, const BasePlace& place);

// Collective. Reads all of the base, unless its files are those that the checkpoint knew.
void verify_base(BaseModel& base, const BasePlace& place, const Mesh& mesh);

// Both, in one process.
SavedModel with_verified_base(SavedModel saved, const BasePlace& place);

}  // namespace braid
