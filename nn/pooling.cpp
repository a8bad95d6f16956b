// Pooling: the maximum or the mean of each window.
//
// With the windows as a strided view (sliding.hpp), average pooling is a mean over two of the
// view's dimensions, and autograd supplies the derivative. Only max pooling needs a loop and a
// hand-written backward function.
//
// Those are the definitions. cpu/kernels/convolution/pooling.cpp and cuda/kernels/windows.cuh have
// fused kernels for both ops and their gradients.
#include "fused.hpp"
#include "opcodes/window.hpp"
#include "reduce.hpp"
#include "sliding.hpp"

namespace wick::nn {

namespace {

Sliding pooling_window(const Tensor& x, Size2d kernel, const Pool2dOptions& options) {
  const Sliding slide(x.shape(), kernel, options.stride.value_or(kernel), options.padding);
  if (x.size(-3) == 0) fail<ShapeError>("the input {} has no channels.", x.shape());
  if (2 * slide.padding.height > kernel.height || 2 * slide.padding.width > kernel.width) {
    fail<ValueError>("a padding of {} is more than half of the kernel, {}.", as_dims(slide.padding),
                     as_dims(kernel));
  }
  return slide;
}

// Splits `dim` into `count` equal intervals. Output i is the mean of the inputs that overlap
// interval i.
Tensor mean_of_parts(const Tensor& x, int64_t dim, int64_t count) {
  const int64_t n = x.size(dim);
  if (count == 0) return x.narrow(dim, 0, 0);
  if (n % count == 0) {
    Dims shape = with_length(x.shape(), dim, n / count);
    shape.insert(dim, count);
    return x.reshape(shape).mean(dim + 1);
  }
  std::vector<Tensor> parts;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = i * n / count;
    const int64_t end = ((i + 1) * n + count - 1) / count;
    parts.push_back(x.narrow(dim, begin, end - begin).mean(dim, true));
  }
  return cat(parts, dim);
}

std::string describe(Size2d kernel, const Pool2dOptions& options) {
  return fmt::format("kernel_size={}, stride={}, padding={}", as_dims(kernel),
                     as_dims(options.stride.value_or(kernel)), as_dims(options.padding));
}

bool suits(Opcode opcode, const Tensor& x, const Sliding& slide) {
  return is_floating(x.dtype()) && x.numel() > 0 && slide.taps() <= kMaxPoolingTaps &&
         has_kernel(opcode, x);
}

std::array<Size2d, 3> settings_of(const Sliding& slide) {
  return {slide.kernel, slide.stride, slide.padding};
}

// Allocates a kernel's result: x's shape with another height and width, in the compute type.
Tensor planes_like(const Tensor& x, Size2d size) {
  return make_tensor(resized(x.shape(), size), compute_type(x.dtype()), x.device());
}

struct Maxima {
  Tensor y;
  Tensor winner;  // the argmax: the tap (sliding.hpp) at which each maximum was found
};

// The obvious version is windows(x).amax({-4, -3}). But a window has too few elements for a
// reduction to be efficient. So this loops over the kernel's taps instead, with one elementwise op
// over the whole output for each, and records which tap won. dy/dx is 1 at that tap and 0 at the
// others, so the winner gets the gradient. The first tap wins a tie, and a NaN beats any number.
Maxima plain_maxima(const Tensor& x, const Sliding& slide) {
  const Tensor padded =
      slide.pad(x.detach(), is_floating(x.dtype()) ? -INFINITY : Scalar::lowest(x.dtype()));

  // `winner` starts as each window's first tap that is not padding. If the window is all -inf, no
  // tap is larger than another, and the gradient must still go to a real pixel.
  const TensorOptions tap_options{compute_type(x.dtype()), x.device()};
  const auto first_inside = [&](int64_t size, int64_t stride, int64_t padding) {
    return (padding - stride * arange(size, tap_options)).clamp(0);
  };
  Tensor winner = zeros({}, tap_options);
  if (slide.padding.height > 0 || slide.padding.width > 0) {
    winner =
        first_inside(slide.output.height, slide.stride.height, slide.padding.height).unsqueeze(1) *
            slide.kernel.width +
        first_inside(slide.output.width, slide.stride.width, slide.padding.width);
  }
  Tensor y = slide.tap(padded, 0);
  const auto keep_larger = [](Expr best, Expr best_tap, Expr value, Expr tap) {
    return std::array{maximum(best, value),
                      where(value > best, tap, where(value != value, tap, best_tap))};
  };
  const Tensor best = empty_like(y);
  const Tensor best_tap = empty_like(y, tap_options);
  // With a kernel of one tap, the loop compares tap 0 with itself, so that y is a copy, not a view.
  for (int64_t tap = std::min<int64_t>(1, slide.taps() - 1); tap < slide.taps(); ++tap) {
    map_into(Program::cached<4>(keep_larger), x.dtype(),
             std::array{argument(best), argument(best_tap)},
             std::array{argument(y), argument(winner), argument(slide.tap(padded, tap)),
                        argument(Scalar(tap))});
    y = best;
    winner = best_tap;
  }
  return {y, winner};
}

Maxima fused_maxima(const Tensor& x, const Sliding& slide) {
  const Tensor y = planes_like(x, slide.output);
  const Tensor winner = detail::is_tracked(x) ? planes_like(x, slide.output) : Tensor();
  emit_windowed(Opcode::max_pool2d, {y, winner}, {x}, settings_of(slide));
  return {y.to(x.dtype()), winner};
}

Tensor max_pool_gradient(const Tensor& dy, const Tensor& won, const Sliding& slide) {
  if (!detail::is_tracked(dy) && suits(Opcode::max_pool2d_input, dy, slide)) {
    Tensor dx = planes_like(dy, slide.image);
    emit_windowed(Opcode::max_pool2d_input, {dx}, {dy}, settings_of(slide), won);
    return dx;
  }
  const auto gradient_of_tap =
      fused([](auto g, auto which, auto tap) { return where(which == tap, g, 0); });
  const bool overlaps =
      slide.stride.height < slide.kernel.height || slide.stride.width < slide.kernel.width;
  const Tensor dx = zeros(resized(dy.shape(), slide.padded), options_of(won));
  for (int64_t tap = 0; tap < slide.taps(); ++tap) {
    const Tensor part = gradient_of_tap(dy, won, Operand(tap));
    overlaps ? slide.tap(dx, tap).add_(part) : slide.tap(dx, tap).copy_(part);
  }
  return slide.unpad(dx);
}

// Average pooling is linear, and so is its gradient, which spreads each dy equally over its window.
// Each is the other's backward function, so one function serves for both.
Tensor fused_mean(Opcode opcode, const Tensor& x, const Sliding& slide) {
  const bool is_forward = opcode == Opcode::avg_pool2d;
  const Op op(is_forward ? "avg_pool2d" : "avg_pool2d_input", x);
  const Tensor y = planes_like(x, is_forward ? slide.output : slide.image);
  emit_windowed(opcode, {y}, {x}, settings_of(slide));
  const Opcode other = is_forward ? Opcode::avg_pool2d_input : Opcode::avg_pool2d;
  return op.record(y, wrt(x, [=](const Tensor& dy) { return fused_mean(other, dy, slide); }));
}

}  // namespace

Tensor max_pool2d(const Tensor& x, Size2d kernel, const Pool2dOptions& options) {
  const Op op("max_pool2d", x);
  require_real(x.dtype());
  const Sliding slide = pooling_window(x, kernel, options);
  const auto [y, winner] =
      suits(Opcode::max_pool2d, x, slide) ? fused_maxima(x, slide) : plain_maxima(x, slide);
  const auto backward = [slide](const Tensor& dy, const Tensor& won) {
    return max_pool_gradient(dy, won, slide);
  };
  return op.record(y, wrt(x, backward, winner));
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel, const Pool2dOptions& options) {
  const Op op("avg_pool2d", x);
  require_floating(x);
  const Sliding slide = pooling_window(x, kernel, options);
  const bool is_fused =
      suits(Opcode::avg_pool2d, x, slide) && has_kernel(Opcode::avg_pool2d_input, x);
  const Tensor y = is_fused ? fused_mean(Opcode::avg_pool2d, x, slide)
                            : slide.windows(slide.pad(widened(x), 0)).mean({-4, -3});
  return op.result(narrowed(y, x.dtype()));
}

// The windows form a grid, so the 2d mean is separable: average along the width, then the height.
Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output) {
  const Op op("adaptive_avg_pool2d", x);
  require_floating(x);
  require_images(x.shape());
  check_shape(resized(x.shape(), output));
  // If the sizes divide evenly, this is ordinary average pooling, which needs only one pass.
  const int64_t height = x.size(-2);
  const int64_t width = x.size(-1);
  if (output.height == 1 && output.width == 1) return op.result(x.mean({-2, -1}, true));
  if (x.numel() > 0 && output.height > 0 && output.width > 0 && height % output.height == 0 &&
      width % output.width == 0 && std::max(height, width) <= kMaxWindowSetting) {
    return op.result(avg_pool2d(x, {height / output.height, width / output.width}));
  }
  const Tensor along = mean_of_parts(widened(x), x.dim() - 1, output.width);
  return op.result(narrowed(mean_of_parts(along, x.dim() - 2, output.height), x.dtype()));
}

MaxPool2d::MaxPool2d(Size2d kernel, const Pool2dOptions& options)
    : Function([=](const Tensor& x) { return max_pool2d(x, kernel, options); },
               describe(kernel, options)) {}

AvgPool2d::AvgPool2d(Size2d kernel, const Pool2dOptions& options)
    : Function([=](const Tensor& x) { return avg_pool2d(x, kernel, options); },
               describe(kernel, options)) {}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(Size2d output)
    : Function([=](const Tensor& x) { return adaptive_avg_pool2d(x, output); },
               fmt::format("output_size={}", as_dims(output))) {}

}  // namespace wick::nn
