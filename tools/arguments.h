#pragma once

#include <cxxopts.hpp>
#include <optional>

#include "runtime/sources/load_config.h"
#include "runtime/sources/model_source.h"
#include "tools/commands.h"

// What the subcommands share. Mistakes are InputErrors. Those that parse return nothing once they
// have shown the help.
namespace braid {

// Where an installed Braid has its configs and its manual.
std::optional<std::filesystem::path> installed_files();

// For `braid COMMAND CONFIG [key=value...]`.
std::optional<Config> parse_config(const Arguments& arguments, const std::string& command,
                                   const char* help, ConfigUse use = ConfigUse::running);

// For a command that is one process, and takes flags and the `required` words, in that order.
std::optional<cxxopts::ParseResult> parse_flags(cxxopts::Options& options,
                                                const Arguments& arguments,
                                                const std::vector<std::string>& required);

// For a command that may have ranks. The words that are no flags are left unmatched.
std::optional<cxxopts::ParseResult> parse_known_flags(cxxopts::Options& options,
                                                      const Arguments& arguments);

// For a command without a config: the one key that it takes is train.device.
Config config_of_device(const Arguments& words, const std::string& command);

// A flag's value, which is text that cxxopts has not read.
std::shared_ptr<cxxopts::Value> text_value(const char* fallback = "");

// What --device names. For auto, a GPU if there is one.
at::Device device_flag(const cxxopts::ParseResult& flags);

void print_warning(const std::string& text);
void warn_of(const SkippedCheckpoint& passed);

}  // namespace braid
