#pragma once

#include <filesystem>
#include <ostream>

namespace braid {

// `braid status`: prints a run's progress, stragglers and last fault, from its folder alone. Throws
// InputError if `folder` is not a run folder.
void show_run_status(const std::filesystem::path& folder, std::ostream& stream);

}  // namespace braid
