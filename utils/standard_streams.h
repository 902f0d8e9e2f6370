#pragma once

#include <ostream>
#include <string>

#include "utils/output_queue.h"

// A program's std::cout and std::cerr, through which all its text leaves.
namespace braid {

// From here on both go through an OutputQueue as results, with control characters escaped, except
// for tabs and new lines. `program` is for messages. Call first in main().
void take_over_standard_streams(const std::string& program);

// For a program whose work is not its output: from here on it never waits for a reader, and does
// not fail for a line that is lost.
void treat_standard_streams_as_logs();

// For a standard output that is data: it keeps all its bytes, unless it is a terminal.
void treat_standard_output_as_data();

// Behind std::cout or std::cerr. They share one if they lead to the same place.
OutputQueue& queue_of(const std::ostream& stream);

// Writes what is left. Returns `status` or, if that is 0 and a result was not written, one that
// says so. It does nothing if the streams were not taken over.
int finish_standard_streams(int status);

}  // namespace braid
