// Tiles many images into one. Each image is copied into a cell that has padding above it and to its
// left, and one more strip of padding closes the bottom and the right.
#include <cmath>
#include <wick/image.hpp>
#include <wick/ops.hpp>

#include "check.hpp"

namespace wick::data {
namespace {

Tensor normalized(const Tensor& x, const std::optional<std::pair<double, double>>& range) {
  if (range) {
    const auto [low, high] = *range;
    if (!(low < high)) fail<ValueError>("make_grid: the value_range {} to {} is empty.", low, high);
    return (x.clamp(low, high) - low) / (high - low);
  }
  const Tensor low = where(x.isfinite(), x, HUGE_VAL).min();
  const Tensor span = where(x.isfinite(), x, -HUGE_VAL).max() - low;
  return (x - low) / where(span > 0, span, 1);
}

}  // namespace

Tensor make_grid(const Tensor& images, const GridOptions& options) {
  Tensor x = images;
  while (x.dim() == 2 || x.dim() == 3) x = x.unsqueeze(0);
  if (x.dim() != 4 || x.numel() == 0 || x.size(1) == 2 || x.size(1) > 4) {
    fail<ShapeError>(
        "make_grid: it takes [n, channels, height, width] with 1, 3 or 4 channels, not {}.{}",
        images.shape(), images.dim() == 3 ? " For n grey images, use unsqueeze(1)." : "");
  }
  if (options.nrow < 1 || options.padding < 0) {
    fail<ValueError>("make_grid: it cannot put {} in a row, with a padding of {}.", options.nrow,
                     options.padding);
  }
  const bool is_in_bytes = x.dtype() == DType::uint8;
  x = x.to(DType::float32);
  if (options.normalize) {
    x = normalized(x, options.value_range);
  } else if (is_in_bytes) {
    x = x / 255;
  }
  if (x.size(1) == 1) x = cat({x, x, x}, 1);
  const int64_t count = x.size(0), height = x.size(2), width = x.size(3), pad = options.padding;
  if (count == 1) return x[0];

  const int64_t columns = std::min(options.nrow, count);
  const int64_t rows = (count + columns - 1) / columns;
  Tensor grid = full({x.size(1), rows * (height + pad) + pad, columns * (width + pad) + pad},
                     options.pad_value, {x.dtype(), x.device()});
  for (int64_t i = 0; i < count; ++i) {
    const int64_t top = i / columns * (height + pad) + pad;
    const int64_t left = i % columns * (width + pad) + pad;
    grid.narrow(1, top, height).narrow(2, left, width).copy_(x[i]);
  }
  return grid;
}

}  // namespace wick::data
