#pragma once

#include <filesystem>
#include <optional>

#include "runtime/bootstrap/failure.h"

// A failing rank leaves its error in the file that TORCHELASTIC_ERROR_FILE names, in torchrun's
// format. braidrun reads all of them and prints only the first cause.
namespace braid {

// Braid's own, or one by PyTorch's `@record`, which has only a message. Absent if the file is
// missing, or is not such a report.
std::optional<Failure> read_error_file(const std::filesystem::path& file);

// Returns whether braidrun will print it. If not, some rank must.
bool write_error_file(const Failure& failure);

void print_error(const Failure& failure);

// For when the ranks cannot agree on who speaks. Reports the error and ends the process at once. No
// destructor runs, because closing a group waits for peers, and they may be waiting for this rank.
[[noreturn]] void exit_with_error(const Failure& latest);

// What is being thrown, as a failure that blames nobody yet.
Failure current_failure();

}  // namespace braid
