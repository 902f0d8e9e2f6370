#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace braid {

// braidrun's command line: torchrun's flags, with defaults from PET_* variables. Look flags up by
// their long names, with dashes.
class Flags {
 public:
  // Throws InputError.
  explicit Flags(const std::vector<std::string>& words);

  // The program and all after it, untouched.
  const std::vector<std::string>& command() const { return command_; }

  bool has(const std::string& name) const { return given_.contains(name); }
  std::optional<std::string> find(const std::string& name) const;

  // As the user wrote it, for a message: "--nnodes" or "PET_NNODES".
  std::string source(const std::string& name) const;

  static std::string help();

 private:
  struct Given {
    std::string value;
    std::string source;
  };

  void read_variables();

  std::map<std::string, Given> given_;
  std::vector<std::string> command_;
};

}  // namespace braid
