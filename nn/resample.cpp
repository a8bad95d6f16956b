// Padding and resizing, one dimension at a time. Each is composed of views, joins and look-ups, and
// so inherits its derivative.
#include <wick/resample.hpp>

#include "reduce.hpp"
#include "sliding.hpp"

namespace wick::nn {

namespace {

// Padding and cropping undo each other, so each is the other's derivative.
Tensor pad_with(const Op& op, const Tensor& x, const std::vector<int64_t>& amounts, Scalar value) {
  Dims shape = x.shape();
  for (size_t i = 0; i < amounts.size(); ++i)
    shape[x.dim() - 1 - static_cast<int64_t>(i / 2)] += amounts[i];
  const Tensor y = empty(shape, options_of(x));

  // Dimension by dimension, fill the two borders and narrow both tensors to the part they share.
  Tensor from = x.detach();
  Tensor to = y;
  for (int64_t i = 0; i < std::ssize(amounts) / 2; ++i) {
    const int64_t d = -1 - i;
    const int64_t before = std::clamp<int64_t>(amounts[2 * i], 0, y.size(d));
    const int64_t cropped = std::clamp<int64_t>(-amounts[2 * i], 0, x.size(d));
    const int64_t shared = std::min(y.size(d) - before, x.size(d) - cropped);
    if (before > 0) to.narrow(d, 0, before).fill_(value);
    if (before + shared < y.size(d)) to.slice(d, {.start = before + shared}).fill_(value);
    from = from.narrow(d, cropped, shared);
    to = to.narrow(d, before, shared);
  }
  to.copy_(from);

  std::vector<int64_t> undo = amounts;
  for (int64_t& amount : undo) amount = -amount;
  return op.record(y, wrt(x, [undo](const Tensor& dy) { return pad(dy, undo); }));
}

// The `count` elements that go before x along `dim`, or after it.
Tensor border(const Tensor& x, int64_t dim, int64_t count, bool is_after, PadMode mode) {
  const int64_t n = x.size(dim);
  const int64_t most = mode == PadMode::replicate && n > 0 ? count
                       : mode == PadMode::reflect          ? n - 1
                                                           : n;
  if (count < 0 || count > most) {
    fail<ShapeError>("this mode cannot pad dimension {} of {} by {}.", dim, x.shape(), count);
  }
  if (mode == PadMode::circular) return x.narrow(dim, is_after ? 0 : n - count, count);
  if (mode == PadMode::reflect) return x.narrow(dim, is_after ? n - 1 - count : 1, count).flip(dim);
  Dims shape = x.shape();
  shape[x.dim() + dim] = count;
  return n == 0 ? x : x.narrow(dim, is_after ? n - 1 : 0, 1).expand(shape);
}

// Output i copies input floor(i n / size). For a whole factor, that repeats each one.
Tensor nearest_along(const Tensor& x, int64_t dim, int64_t size) {
  const int64_t n = x.size(dim);
  if (size % n == 0) return x.repeat_interleave(size / n, dim);
  return x.index_select(dim, floor_divide(arange(size, {.device = x.device()}) * n, size));
}

// Output i lies between two inputs, and is their mean, weighted by how near it is to each. A pixel
// is a square with its value at the centre, hence the halves.
Tensor linear_along(const Tensor& x, int64_t dim, int64_t size, bool align_corners) {
  const int64_t n = x.size(dim);
  const auto ratio = [](int64_t a, int64_t b) {
    return b == 0 ? 0 : static_cast<double>(a) / static_cast<double>(b);
  };
  const double step = align_corners ? ratio(n - 1, size - 1) : ratio(n, size);
  const double first = align_corners ? 0 : 0.5 * step - 0.5;

  const Tensor low = make_tensor({size}, DType::int64, x.device());
  const Tensor high = make_tensor({size}, DType::int64, x.device());
  const Tensor share = make_tensor({size}, x.dtype(), x.device());  // of the higher
  const auto locate = [](Expr i, Expr start, Expr stride, Expr last) {
    const Expr place = minimum(maximum(start + i * stride, 0), last);
    return std::array{place.floor(), place.ceil(), place - place.floor()};
  };
  map_into(Program::cached<4>(locate), DType::float64,
           std::array{argument(low), argument(high), argument(share)},
           std::array{argument(arange(size, options_of(low))), argument(Scalar(first)),
                      argument(Scalar(step)), argument(Scalar(n - 1))});

  const Tensor a = x.index_select(dim, low);
  const Tensor b = x.index_select(dim, high);
  const Tensor w = dim == -1 ? share : share.unsqueeze(1);
  const auto mean = [](auto p, auto q, auto weight) { return (1 - weight) * p + weigh(weight, q); };
  return Op("lerp", a, b)
      .record(evaluate(mean, x.dtype(), a, b, w),
              wrt(a, fused([](auto dy, auto weight) { return (1 - weight) * dy; }), w),
              wrt(b, fused([](auto dy, auto weight) { return weigh(weight, dy); }), w));
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<int64_t>& amounts, const PadOptions& options) {
  const Op op("pad", x);
  if (amounts.size() % 2 != 0 || std::ssize(amounts) > 2 * x.dim()) {
    fail<ShapeError>("{} amounts are not two for each of the last dimensions of {}.",
                     amounts.size(), x.shape());
  }
  for (const int64_t amount : amounts) {
    if (amount > kMaxElements || amount < -kMaxElements)
      fail<ShapeError>("cannot pad by {}.", amount);
  }
  if (options.mode == PadMode::constant) return pad_with(op, x, amounts, options.value);
  if (options.value.real() != 0) fail<ValueError>("only the constant mode takes a value.");
  Tensor y = x;
  for (int64_t i = 0; i < std::ssize(amounts) / 2; ++i) {
    const int64_t d = -1 - i;
    y = cat({border(y, d, amounts[2 * i], false, options.mode), y,
             border(y, d, amounts[2 * i + 1], true, options.mode)},
            d);
  }
  return op.result(y);
}

// Moving whole rows is quicker than picking within them, so the width is done while rows are
// fewest.
Tensor interpolate(const Tensor& x, Size2d size, const InterpolateOptions& options) {
  const Op op("interpolate", x);
  if (x.dim() != 4 || x.shape().last(2).product() == 0 || size.height < 1 || size.width < 1) {
    fail<ShapeError>(
        "cannot resize {} to {}: it needs [batch, channels, height, width], and sizes of at least "
        "1.",
        x.shape(), as_dims(size));
  }
  check_shape(resized(x.shape(), size));
  const bool is_nearest = options.mode == Interpolation::nearest;
  if (is_nearest && options.align_corners) fail<ValueError>("align_corners is only for bilinear.");
  if (!is_nearest) require_floating(x);

  Tensor y = is_nearest ? x : widened(x);
  for (const int64_t dim : size.height > x.size(2) ? Dims{-1, -2} : Dims{-2, -1}) {
    const int64_t n = dim == -1 ? size.width : size.height;
    y = is_nearest ? nearest_along(y, dim, n) : linear_along(y, dim, n, options.align_corners);
  }
  return op.result(y.to(x.dtype()));
}

Tensor pixel_shuffle(const Tensor& x, int64_t upscale_factor) {
  const Op op("pixel_shuffle", x);
  const int64_t r = upscale_factor;
  if (x.dim() < 3 || r < 1 || x.size(-3) % r != 0 || x.size(-3) / r % r != 0) {
    fail<ShapeError>("{} is not [..., channels, height, width] with {} squared in each channel.",
                     x.shape(), r);
  }
  Dims shape = resized(x.shape(), {x.size(-2) * r, x.size(-1) * r});
  shape[x.dim() - 3] /= r * r;
  const int64_t planes = shape.first(x.dim() - 2).product();
  const Tensor squares = x.reshape({planes, r, r, x.size(-2), x.size(-1)});
  return op.result(squares.permute({0, 3, 1, 4, 2}).clone().view(shape));
}

Pad::Pad(const Dims& sides, int64_t rank, const PadOptions& options)
    : Function(
          [=](const Tensor& x) {
            const Dims all = sides.size() == 1 ? Dims::filled(2 * rank, sides[0]) : sides;
            return pad(x, {all.begin(), all.end()}, options);
          },
          wick::to_string(sides)) {
  if (sides.size() != 1 && sides.size() != 2 * rank) {
    fail<ShapeError>("a padding needs 1 or {} amounts, not {}.", 2 * rank, sides);
  }
}

Upsample::Upsample(const UpsampleOptions& options)
    : Function([=](const Tensor& x) {
        const auto scaled = [&](int64_t dim) {
          return static_cast<int64_t>(static_cast<double>(x.size(dim)) * options.scale_factor);
        };
        return interpolate(x, options.size.value_or(Size2d{scaled(-2), scaled(-1)}),
                           {options.mode, options.align_corners});
      }) {
  if (options.size.has_value() == (options.scale_factor > 0)) {
    fail<ValueError>("Upsample: give either a size or a positive scale_factor.");
  }
}

PixelShuffle::PixelShuffle(int64_t upscale_factor)
    : Function([=](const Tensor& x) { return pixel_shuffle(x, upscale_factor); },
               fmt::format("upscale_factor={}", upscale_factor)) {}

}  // namespace wick::nn
