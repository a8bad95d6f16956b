// Padding and resizing, one dimension at a time. Most modes are composed of views, `cat` and
// `index_select`, and so inherit their derivatives.
#include <algorithm>
#include <wick/resample.hpp>

#include "fused.hpp"
#include "opcodes/window.hpp"
#include "reduce.hpp"
#include "sliding.hpp"

namespace wick::nn {

namespace {

// Constant padding. Its gradient is a crop, and the gradient of a crop is padding with zeros.
Tensor pad_with(const Op& op, const Tensor& x, const std::vector<int64_t>& amounts, Scalar value) {
  Dims shape = x.shape();
  for (int64_t i = 0; i < std::ssize(amounts); ++i) shape[x.dim() - 1 - i / 2] += amounts[i];
  const bool grows = std::ranges::any_of(amounts, [](int64_t amount) { return amount > 0; });
  const Tensor y = grows ? full(shape, value, options_of(x)) : empty(shape, options_of(x));

  // Narrow both tensors to the part that they share.
  Tensor from = x.detach();
  Tensor to = y;
  for (int64_t i = 0; i < std::ssize(amounts) / 2; ++i) {
    const int64_t d = -1 - i;
    const int64_t added = std::max<int64_t>(amounts[2 * i], 0);
    const int64_t cropped = std::max<int64_t>(-amounts[2 * i], 0);
    const int64_t shared = x.size(d) - cropped - std::max<int64_t>(-amounts[2 * i + 1], 0);
    if (shared < 0)
      fail<ShapeError>("cannot crop more than there is in dimension {} of {}.", d, x.shape());
    from = from.narrow(d, cropped, shared);
    to = to.narrow(d, added, shared);
  }
  to.copy_(from);

  std::vector<int64_t> undo = amounts;
  for (int64_t& amount : undo) amount = -amount;
  return op.record(y, wrt(x, [undo](const Tensor& dy) { return pad(dy, undo); }));
}

// rearrange(x), for a function that only copies elements within the last `rank` dimensions, which
// form a plane. On many small planes, its copies would be short and slow. So it runs once, on a
// plane that holds 0, 1, 2, ..., and the result is the index for one gather over all the planes.
template <class Rearrange>
Tensor for_every_plane(const Tensor& x, int64_t rank, Rearrange rearrange) {
  const Dims shape = x.shape().first(x.dim() - rank);
  const Dims plane = x.shape().last(rank);
  if (shape.product() < 16 || x.numel() == 0) return rearrange(x);
  const Tensor sources = rearrange(arange(plane.product(), {.device = x.device()}).view(plane));
  return x.flatten(-rank)
      .index_select(-1, sources.flatten())
      .view(concatenated(shape, sources.shape()));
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
  return n == 0 ? x
                : x.narrow(dim, is_after ? n - 1 : 0, 1).expand(with_length(x.shape(), dim, count));
}

// Where the output pixels lie in the input, as for Stretch (core/opcodes/window.hpp).
struct Sampling {
  bool align_corners;
  double factor;
};

// Output i copies input floor(i n / size), or floor(i / factor). An integer factor is a repeat.
Tensor nearest_along(const Tensor& x, int64_t dim, int64_t size, double factor) {
  const int64_t n = x.size(dim);
  if (size % n == 0 && factor == std::floor(factor)) return x.repeat_interleave(size / n, dim);
  const Tensor i = arange(size, {.device = x.device()});
  if (factor == 0) return x.index_select(dim, floor_divide(i * n, size));
  // As a double, 1.1 is a little over 11 / 10, so 33 / 1.1 falls just short of 30. The extra 2^-50
  // makes up for that rounding, and is far too small to carry any other quotient past an integer.
  const double step = (1 + 0x1p-50) / factor;
  return x.index_select(dim, (i.to(DType::float64) * step).to(DType::int64));
}

// Linear interpolation: output i lies between two inputs, and each is weighted by how near it is.
Tensor linear_along(const Tensor& x, int64_t dim, int64_t size, Sampling sampling) {
  const int64_t n = x.size(dim);
  const auto [first, step] = Stretch(n, size, sampling.align_corners, sampling.factor);
  const Tensor low = make_tensor({size}, DType::int64, x.device());
  const Tensor high = make_tensor({size}, DType::int64, x.device());
  const Tensor share = make_tensor({size}, x.dtype(), x.device());  // the weight of input `high`
  const auto locate = [](Expr i, Expr start, Expr stride, Expr last) {
    const Expr place = minimum(maximum(start + i * stride, 0), last);
    return std::array{place.floor(), place.ceil(), place - place.floor()};
  };
  map_into(Program::cached<4>(locate), DType::float64,
           std::array{argument(low), argument(high), argument(share)},
           std::array{argument(arange(size, options_of(low))), argument(Scalar(first)),
                      argument(Scalar(step)), argument(Scalar(n - 1))});

  const Tensor weight = dim == -1 ? share : share.unsqueeze(1);
  return (1 - weight) * x.index_select(dim, low) + weigh(weight, x.index_select(dim, high));
}

// When shrinking by 3, linear_along would read only two inputs of every three, and a fine pattern
// could turn into a false coarse one: *aliasing*. So here the triangular filter widens with the
// spacing of the outputs, and every input counts. At an edge, the remaining weights are rescaled to
// sum to 1.
Tensor antialiased_along(const Tensor& x, int64_t dim, int64_t size, Sampling sampling) {
  const int64_t n = x.size(dim);
  const auto [first, step] = Stretch(n, size, sampling.align_corners, sampling.factor);
  if (step <= 1) return linear_along(x, dim, size, sampling);

  const TensorOptions doubles{DType::float64, x.device()};
  const auto taps = static_cast<int64_t>(std::ceil(2 * step));
  const Tensor centres = first + step * arange(size, doubles).unsqueeze(1);
  const Tensor inputs = (centres - step).floor() + 1 + arange(taps, doubles);  // [size, taps]
  const Tensor inside = inputs.clamp(0, n - 1);
  const Tensor triangle = where(inputs == inside, (step - (inputs - centres).abs()).relu(), 0);
  const Tensor weights = (triangle / triangle.sum(1, true)).to(x.dtype());

  Dims shape = with_length(x.shape(), dim, size);
  shape.insert(x.dim() + dim + 1, taps);
  const Tensor values = x.index_select(dim, inside.to(DType::int64).flatten()).view(shape);
  return weigh(dim == -1 ? weights : weights.unsqueeze(2), values).sum(dim);
}

// Resizing is linear, and so is its gradient. Each is the other's backward function, so one
// function serves for both kernels (ops/fused.hpp).
Tensor fused_bilinear(Opcode opcode, const Tensor& x, Size2d size, Sampling sampling) {
  const Op op("interpolate", x);
  const Tensor y = make_tensor(resized(x.shape(), size), x.dtype(), x.device());
  emit(opcode, view_of(y),
       {view_of(x.detach().contiguous()), Scalar(sampling.align_corners), Scalar(sampling.factor)});
  const Opcode other = opcode == Opcode::bilinear ? Opcode::bilinear_input : Opcode::bilinear;
  const Size2d original{x.size(2), x.size(3)};
  return op.record(
      y, wrt(x, [=](const Tensor& dy) { return fused_bilinear(other, dy, original, sampling); }));
}

Tensor bilinear(const Tensor& x, Size2d size, Sampling sampling) {
  if (x.numel() > 0 && has_kernel(Opcode::bilinear, x) && has_kernel(Opcode::bilinear_input, x)) {
    return fused_bilinear(Opcode::bilinear, x, size, sampling);
  }
  return linear_along(linear_along(x, -1, size.width, sampling), -2, size.height, sampling);
}

Tensor resize(const Tensor& x, Size2d size, const InterpolateOptions& options, double factor) {
  const Op op("interpolate", x);
  if (x.dim() == 3) return op.result(resize(x.unsqueeze(0), size, options, factor).squeeze(0));
  if (x.dim() != 4 || x.shape().last(2).product() == 0 || size.height < 1 || size.width < 1) {
    fail<ShapeError>(
        "cannot resize {} to {}: it needs [batch, channels, height, width] or one such image, and "
        "sizes of at least 1.",
        x.shape(), as_dims(size));
  }
  check_shape(resized(x.shape(), size));
  if (options.mode == Interpolation::bilinear) {
    const bool is_bytes = x.dtype() == DType::uint8;
    if (!is_bytes) require_floating(x);
    const Sampling sampling{options.align_corners.value_or(false), factor};
    const Tensor y =
        options.antialias
            ? antialiased_along(antialiased_along(widened(x), -2, size.height, sampling), -1,
                                size.width, sampling)
            : bilinear(widened(x), size, sampling);
    return op.result((is_bytes ? (y + 0.5).floor() : y).to(x.dtype()));
  }
  if (options.align_corners || options.antialias) {
    fail<ValueError>("align_corners and antialias are only for bilinear.");
  }
  return op.result(for_every_plane(x, 2, [&](const Tensor& planes) {
    return nearest_along(nearest_along(planes, -1, size.width, factor), -2, size.height, factor);
  }));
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
  if (options.mode == PadMode::constant || amounts.empty())
    return pad_with(op, x, amounts, options.value);
  if (options.value.real() != 0) fail<ValueError>("only the constant mode takes a value.");
  const int64_t rank = std::ssize(amounts) / 2;
  return op.result(for_every_plane(x, rank, [&](Tensor y) {
    for (int64_t i = 0; i < rank; ++i) {
      const int64_t d = -1 - i;
      y = cat({border(y, d, amounts[2 * i], false, options.mode), y,
               border(y, d, amounts[2 * i + 1], true, options.mode)},
              d);
    }
    return y;
  }));
}

Tensor interpolate(const Tensor& x, Size2d size, const InterpolateOptions& options) {
  return resize(x, size, options, 0);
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
        // PyTorch's module reads three dimensions as a batch of sequences, not as one image.
        if (x.dim() == 3)
          fail<ShapeError>("{} is not [batch, channels, height, width].", x.shape());
        const auto scaled = [&](int64_t dim) {
          return static_cast<int64_t>(static_cast<double>(x.size(dim)) * options.scale_factor);
        };
        return resize(x, options.size.value_or(Size2d{scaled(-2), scaled(-1)}),
                      {options.mode, options.align_corners}, options.scale_factor);
      }) {
  if (options.size.has_value() == (options.scale_factor > 0)) {
    fail<ValueError>("Upsample: give either a size or a positive scale_factor.");
  }
}

PixelShuffle::PixelShuffle(int64_t upscale_factor)
    : Function([=](const Tensor& x) { return pixel_shuffle(x, upscale_factor); },
               fmt::format("upscale_factor={}", upscale_factor)) {}

}  // namespace wick::nn
