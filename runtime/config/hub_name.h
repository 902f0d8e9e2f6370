#pragma once

#include <string>

// Hugging Face Hub model ids: ORG/NAME or ORG/NAME@REVISION.
namespace braid {

// Whether `name` has that form and is no local path. Without a revision, ORG may not be one.
bool is_hub_name(const std::string& name);

// Whether `name` is a Hub name whose last revision is a commit hash, and so immutable.
bool is_pinned(const std::string& name);

// A hint to append to an error, if the missing `path` could be a Hub name.
std::string hub_name_hint(const std::string& path);

// A local copy of a model on the Hugging Face Hub.
struct Snapshot {
  std::string name;    // as requested, and pinned with @COMMIT
  std::string folder;  // in huggingface_hub's cache
  bool has_weights = false;
};

}  // namespace braid
