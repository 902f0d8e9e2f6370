#pragma once

#include <string>

// Models on the Hugging Face Hub, which are named as ORG/NAME or ORG/NAME@REVISION.
namespace braid {

// Whether it has that form, and is not meant as a path: without a revision, not even its first part
// may be a folder here.
bool is_hub_name(const std::string& name);

// Whether it is such a name, and its last revision is a commit, so that it always means the same
// files.
bool is_pinned(const std::string& name);

// For a message about a folder that is not there, if the Hub could have a model of that name.
std::string hub_name_hint(const std::string& path);

// A local copy of a model on the Hugging Face Hub.
struct Snapshot {
  std::string name;    // as it was asked for, and pinned with @COMMIT
  std::string folder;  // in huggingface_hub's cache
  bool has_weights = false;
};

}  // namespace braid
