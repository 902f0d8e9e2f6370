#pragma once

#include <filesystem>
#include <ostream>

namespace braid {

// Prints how far a run is, who is slow and what last went wrong. It reads the run folder and
// nothing else. Throws InputError if that is not one.
void show_run_status(const std::filesystem::path& folder, std::ostream& stream);

}  // namespace braid
