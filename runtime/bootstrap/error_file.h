#pragma once

#include <filesystem>
#include <optional>

#include "runtime/bootstrap/failure.h"

// torchelastic's error files. A failing rank writes its error to TORCHELASTIC_ERROR_FILE; braidrun
// reads them all and prints only the root cause.
namespace braid {

// Reads a file from Braid or from PyTorch's `@record`, which has only a message. Empty if the file
// is missing or malformed.
std::optional<Failure> read_error_file(const std::filesystem::path& file);

// Returns whether braidrun will print the failure. If not, some rank must.
bool write_error_file(const Failure& failure);

void print_error(const Failure& failure);

// Reports the error and exits, for when the ranks cannot agree on who reports. No destructor runs:
// closing a process group waits for peers, which may be waiting for this rank.
[[noreturn]] void exit_with_error(const Failure& latest);

// The exception being handled, as a Failure with no rank blamed yet.
Failure current_failure();

}  // namespace braid
