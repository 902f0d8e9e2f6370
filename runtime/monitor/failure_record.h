#pragma once

#include <filesystem>

#include "runtime/bootstrap/failure.h"
#include "runtime/checkpoint/run_handle.h"

// Lets any rank or a launcher log an attempt's end to the metrics when rank 0 cannot. No-ops if
// `run` is empty or lost, or if the metrics cannot be written within seconds or already have the
// attempt's `end`.
namespace braid {

// Writes `crash` or `hang`, and `end`. Bad input is recorded only if training had begun.
void record_failure(const std::filesystem::path& run, const std::string& attempt,
                    const Failure& failure);
void record_failure(const RunHandle& run, const std::string& attempt, const Failure& failure);

void record_interruption(const std::filesystem::path& run, const std::string& attempt, int signal);

}  // namespace braid
