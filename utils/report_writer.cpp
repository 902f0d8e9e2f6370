#include "utils/report_writer.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "utils/printable.h"
#include "utils/text.h"

namespace braid {
namespace {

using Cells = std::vector<std::vector<Json>>;

std::string cell_text(const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_string()) return printable(value.get<std::string>());
  if (value.is_number_integer()) return with_commas(value.get<int64_t>());
  if (!value.is_number()) return json_text(value);
  const double number = value.get<double>();
  if (number == 0 || !std::isfinite(number)) return concat(number);
  if (number >= 1000) return with_commas(std::llround(number));
  if (number < 0.001) return concat(std::scientific, std::setprecision(1), number);
  return fixed(number, 2 - static_cast<int>(std::floor(std::log10(number))));
}

Cells grid_of(const Json& contents) {
  Cells grid(contents.is_array() ? 1 : 0);
  for (const auto& [key, entry] : contents.items()) {
    if (contents.is_object()) {
      grid.push_back({key, cell_text(entry)});
      continue;
    }
    grid.emplace_back(entry.begin(), entry.end());
    if (grid.size() > 2) continue;
    for (const auto& column : entry.items()) grid.front().emplace_back(column.key());
  }
  return grid;
}

// Text is left-aligned, and numbers are right-aligned.
void show_grid(std::ostream& stream, const Cells& grid) {
  std::vector<std::string> lines(grid.size());
  for (size_t column = 0; column < grid.front().size(); ++column) {
    size_t width = 0;
    for (const auto& row : grid) width = std::max(width, cell_text(row[column]).size());
    for (size_t row = 0; row < grid.size(); ++row) {
      const std::string text = cell_text(grid[row][column]);
      const std::string gap(width - text.size(), ' ');
      lines[row] += "  " + (grid.back()[column].is_string() ? text + gap : gap + text);
    }
  }
  for (const std::string& line : lines)
    stream << line.substr(0, line.find_last_not_of(' ') + 1) << '\n';
}

}  // namespace

void ReportWriter::add(const std::string& section, const Json& contents) {
  sections_[section] = contents;
  if (stream_ == nullptr || as_json_ || contents.empty()) return;
  *stream_ << section << '\n';
  show_grid(*stream_, grid_of(contents));
  *stream_ << '\n' << std::flush;
}

void ReportWriter::finish() const {
  if (stream_ != nullptr && as_json_) *stream_ << json_text(sections_) << '\n' << std::flush;
}

}  // namespace braid
