// Datasets of tensors: checking that the tensors have the same rows and device, and selecting rows.
#include <wick/dataset.hpp>

#include "check.hpp"

namespace wick::data {
namespace {

void require_same_rows(const Tensor& a, std::string_view a_name, const Tensor& b,
                       std::string_view b_name) {
  if (a.dim() == 0 || b.dim() == 0 || a.size(0) != b.size(0)) {
    fail<ShapeError>("a dataset's tensors need a row for each sample, but {} is {} and {} is {}.",
                     a_name, a.shape(), b_name, b.shape());
  }
  if (a.device() != b.device()) {
    fail<DeviceError>("a dataset has {} on {} but {} on {}.", a_name, a.device(), b_name,
                      b.device());
  }
}

}  // namespace

int64_t detail::common_rows(std::span<const Tensor> tensors) {
  for (const Tensor& other : tensors) require_same_rows(tensors[0], "the first", other, "another");
  return tensors[0].size(0);
}

int64_t Dataset::size() const {
  require_same_rows(x, "x", y, "y");
  return x.size(0);
}

Dataset Dataset::rows(const Tensor& index) const {
  return {x.index_select(0, index), y.index_select(0, index)};
}

Batches Dataset::batches(int64_t batch_size, const BatchOptions& options) const {
  return {*this, batch_size, options};
}

Split Dataset::split(double test_fraction) const {
  return detail::apply_split(*this, detail::split_rows(size(), device(), test_fraction));
}

Split Dataset::split_every(int64_t n) const {
  return detail::apply_split(*this, detail::split_rows_every(size(), device(), n));
}

}  // namespace wick::data
