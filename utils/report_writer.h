#pragma once

#include <ostream>

#include "utils/json_text.h"

namespace braid {

// A report in sections, each a flat object or an array of them. People get each section as it
// comes, as lines or a table; programs get one JSON object at the end. The names are the same.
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
