#pragma once

#include <ostream>

#include "utils/json_text.h"

namespace braid {

// Prints a report in sections, each a flat object or an array of them: as lines or a table when
// each is added or, with `as_json`, as one JSON object at finish(). Both use the same names.
class ReportWriter {
 public:
  // With no stream, as on all ranks but one, nothing is shown.
  ReportWriter(std::ostream* stream, bool as_json) : stream_(stream), as_json_(as_json) {}

  void add(const std::string& section, const Json& contents);
  void finish() const;

 private:
  std::ostream* stream_;
  bool as_json_;
  Json sections_ = Json::object();
};

}  // namespace braid
