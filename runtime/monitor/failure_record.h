#pragma once

#include <filesystem>

#include "runtime/bootstrap/failure.h"
#include "runtime/checkpoint/run_handle.h"

// For a rank or a launcher to say how an attempt ended, when rank 0 cannot. They do nothing if
// `run` is empty or lost, or its metrics cannot be written within seconds or have that attempt's
// `end` already.
namespace braid {

// A `crash` or a `hang`, and the `end`. A mistake is recorded only if training had begun.
void record_failure(const std::filesystem::path& run, const std::string& attempt,
                    const Failure& failure);
void record_failure(const RunHandle& run, const std::string& attempt, const Failure& failure);

void record_interruption(const std::filesystem::path& run, const std::string& attempt, int signal);

}  // namespace braid
