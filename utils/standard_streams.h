#pragma once

#include <ostream>
#include <string>

#include "utils/output_queue.h"

// Routes std::cout and std::cerr through OutputQueues.
namespace braid {

// From here on both streams carry results, with control characters other than tab and newline
// escaped. `program` prefixes error messages. Call first in main().
void take_over_standard_streams(const std::string& program);

// For a program whose output is only a log: it never waits for a reader, or fails for a lost line.
void treat_standard_streams_as_logs();

// For a stdout that is data: nothing is escaped, unless it is a terminal.
void treat_standard_output_as_data();

// The queue behind std::cout or std::cerr. They share one if they lead to the same place.
OutputQueue& queue_of(const std::ostream& stream);

// Flushes both. Returns `status` or, if that is 0 and a result was not written, a failing one. Does
// nothing if the streams were not taken over.
int finish_standard_streams(int status);

}  // namespace braid
