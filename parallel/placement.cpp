#include "parallel/placement.h"

#include <utility>

#include "utils/partition.h"

namespace braid {
namespace {

int64_t total_size(const std::vector<Interval>& slices) {
  int64_t size = 0;
  for (const Interval slice : slices) size += slice.size();
  return size;
}

// Part of a matrix: the same columns of some rows.
struct Band {
  Interval rows;
  Interval columns;
};

// A flat range is a partial row, whole rows, and another partial row.
std::vector<Band> bands_of(Interval range, int64_t row_length) {
  std::vector<Band> bands;
  for (int64_t at = range.begin; at < range.end;) {
    const int64_t row = at / row_length;
    const int64_t column = at % row_length;
    const int64_t whole_rows = column == 0 ? (range.end - at) / row_length : 0;
    const Band band{{row, row + std::max<int64_t>(whole_rows, 1)},
                    {column, std::min(row_length, column + range.end - at)}};
    bands.push_back(band);
    at += band.rows.size() * band.columns.size();
  }
  return bands;
}

}  // namespace

Placement Placement::replicated(std::string name, std::vector<int64_t> shape, Initial initial) {
  return {.name = std::move(name),
          .shape = std::move(shape),
          .initial = initial,
          .copied_over = {Axis::tensor}};
}

Placement Placement::split(std::string name, std::vector<int64_t> shape, Initial initial,
                           int dimension, const std::vector<int64_t>& sections, Share tensor) {
  Placement placement{std::move(name), std::move(shape), initial, dimension};
  int64_t start = 0;
  for (const int64_t section : sections) {
    const Interval part = uniform_part(section, tensor.count, tensor.index);
    placement.slices.push_back({start + part.begin, start + part.end});
    start += section;
  }
  require(start == placement.shape.at(dimension), placement.name, "'s sections do not fill it");
  return placement;
}

Placement Placement::tied() const {
  Placement placement = *this;
  placement.copied_over.push_back(Axis::ends);
  placement.summed_over.push_back(Axis::ends);
  return placement;
}

std::vector<int64_t> Placement::local_shape() const {
  require(padding == 0 || split_dimension == 0, name, " is padded in an inner dimension");
  std::vector<int64_t> local = shape;
  if (!slices.empty()) local.at(split_dimension) = total_size(slices) + padding;
  return local;
}

int64_t Placement::held_elements() const {
  if (slices.empty()) return product(shape);
  return product(shape) / shape.at(split_dimension) * total_size(slices);
}

std::vector<Region> Placement::regions(Interval local) const {
  const Interval held = local.intersect({0, held_elements()});
  if (held.empty()) return {};
  if (slices.empty()) return {{1, held.size(), held.begin, held.size(), held.begin, held.size()}};

  // As matrices with a row for each index of the dimensions before the split one.
  const int64_t inner = product(std::span(shape).subspan(split_dimension + 1));
  const int64_t local_row = total_size(slices) * inner;
  const int64_t logical_row = shape[split_dimension] * inner;
  std::vector<Region> found;
  for (const Band& band : bands_of(held, local_row)) {
    int64_t start = 0;
    for (const Interval slice : slices) {
      const Interval columns = band.columns.intersect({start, start + slice.size() * inner});
      if (!columns.empty()) {
        const int64_t logical_column = slice.begin * inner + columns.begin - start;
        found.push_back({band.rows.size(), columns.size(),
                         band.rows.begin * local_row + columns.begin, local_row,
                         band.rows.begin * logical_row + logical_column, logical_row});
      }
      start += slice.size() * inner;
    }
  }
  return found;
}

}  // namespace braid
