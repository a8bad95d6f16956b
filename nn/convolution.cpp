// Convolution as a matrix product, with no instruction of its own.
//
// Copy each window of the image into a column of a matrix ("im2col"). Then with w flattened to
// [out channels, window],
//
//   y = w columns           dw = dy columns'           d(columns) = w' dy
//
// and dx is d(columns) added back to where each column came from. The columns are many times the
// size of the image, so they are made for a few images at a time, and never saved.
//
// Each of those three functions is linear in both of its arguments, and its derivatives are the
// other two. To see why, sum(y dy) = sum(dx x) = sum(dw w) is one number T(x, w, dy), and each
// function is T's gradient with respect to one argument. So together they have derivatives of every
// order.
#include "backend.hpp"
#include "default_init.hpp"
#include "matmul.hpp"
#include "sliding.hpp"

namespace wick::nn {

namespace {

class Convolution {
 public:
  Convolution(const Dims& x, const Dims& w, const Conv2dOptions& options)
      : x_shape_(x),
        w_shape_(w),
        groups_(options.groups),
        slide_(x, {w[2], w[3]}, options.stride, options.padding, options.dilation),
        places_(slide_.output.height * slide_.output.width) {}

  Tensor output(const Tensor& x, const Tensor& w, const Tensor& bias = {}) const {
    const Op op("conv2d", x, w, bias);
    const Tensor y = empty(resized({x_shape_[0], w_shape_[0], 0, 0}, slide_.output), options_of(x));
    for_each_chunk(x, [&](const auto& chunk) {
      const Tensor addend =
          bias.defined() ? bias.reshape({groups_, w_shape_[0] / groups_, 1}) : bias;
      as_rows(chunk(y)).copy_(product(as_matrices(w), columns(chunk(x)), {}, addend));
    });
    return op.record(
        y,
        wrt(
            x, [c = *this](const Tensor& dy, const Tensor& v) { return c.input_gradient(dy, v); },
            w),
        wrt(
            w, [c = *this](const Tensor& dy, const Tensor& v) { return c.weight_gradient(dy, v); },
            x),
        wrt(bias, [](const Tensor& dy) { return dy.to(compute_type(dy.dtype())).sum({0, 2, 3}); }));
  }

 private:
  // dx, from d(columns) = w' dy.
  Tensor input_gradient(const Tensor& dy, const Tensor& w) const {
    const Op op("conv2d_input", dy, w);
    const Tensor dx = empty(x_shape_, options_of(dy));
    for_each_chunk(dy, [&](const auto& chunk) {
      const Tensor padded = zeros(resized(chunk(dx).shape(), slide_.padded), wide_options(dy));
      const Tensor targets = slide_.windows(padded);
      const Tensor parts =
          product(as_matrices(w), as_rows(chunk(dy)), {.a = true}).view(targets.shape());
      // Windows overlap, so adding them all at once would write twice to one pixel. But element
      // (i, j) of each window is a different pixel, so those can be added together.
      for (int64_t i = 0; i < slide_.kernel.height; ++i) {
        for (int64_t j = 0; j < slide_.kernel.width; ++j)
          targets.select(2, i).select(2, j) += parts.select(2, i).select(2, j);
      }
      chunk(dx).copy_(slide_.unpad(padded));
    });
    return op.record(
        dx,
        wrt(
            dy, [c = *this](const Tensor& g, const Tensor& v) { return c.output(g, v); }, w),
        wrt(
            w, [c = *this](const Tensor& g, const Tensor& v) { return c.weight_gradient(v, g); },
            dy));
  }

  // dw = dy columns', summed over the images.
  Tensor weight_gradient(const Tensor& dy, const Tensor& x) const {
    const Op op("conv2d_weight", dy, x);
    const Tensor dw = zeros(w_shape_, wide_options(dy));
    for_each_chunk(dy, [&](const auto& chunk) {
      // This is dw transposed, columns dy', since dy is the smaller of the two to read transposed.
      const Tensor each = product(columns(chunk(x)), as_rows(chunk(dy)), {.b = true});
      as_matrices(dw) += each.to(dw.dtype()).sum(0).transpose(1, 2);
    });
    return op.record(
        dw.to(dy.dtype()),
        wrt(
            dy, [c = *this](const Tensor& g, const Tensor& v) { return c.output(v, g); }, x),
        wrt(
            x, [c = *this](const Tensor& g, const Tensor& v) { return c.input_gradient(v, g); },
            dy));
  }

  static TensorOptions wide_options(const Tensor& x) {
    return {compute_type(x.dtype()), x.device()};
  }

  // Calls body(chunk), where chunk(t) is a few images of any batch t: as many as fit in the scratch
  // memory that the device works best with.
  template <class Body>
  void for_each_chunk(const Tensor& like, const Body& body) const {
    const NoGradGuard no_grad;
    const AutocastGuard as_given(false);
    const int64_t budget = backend_for(like.device()).preferred_scratch_bytes();
    // An image costs its columns, its output, and its own share of dw.
    const int64_t per_image =
        (x_shape_[1] * slide_.taps() + w_shape_[0]) * places_ + w_shape_.product();
    const int64_t images = std::max<int64_t>(
        budget / size_of(like.dtype()) / std::max<int64_t>(per_image, 1) / 2 * 2, 2);
    for (int64_t first = 0; first < x_shape_[0]; first += images) {
      body([&](const Tensor& batch) {
        return batch.narrow(0, first, std::min(images, x_shape_[0] - first));
      });
    }
  }

  // [images, groups, window, places]
  Tensor columns(const Tensor& x) const {
    return slide_.windows(slide_.pad(x, 0))
        .reshape({x.size(0), groups_, w_shape_.last(3).product(), places_});
  }

  // [groups, out channels of a group, window]
  Tensor as_matrices(const Tensor& w) const {
    return w.reshape({groups_, w_shape_[0] / groups_, w_shape_.last(3).product()});
  }

  // [images, groups, out channels of a group, places]
  Tensor as_rows(const Tensor& y) const {
    return y.reshape({y.size(0), groups_, w_shape_[0] / groups_, places_});
  }

  Dims x_shape_;
  Dims w_shape_;
  int64_t groups_;
  Sliding slide_;
  int64_t places_;  // columns for each image
};

void check_groups(int64_t in_channels, int64_t out_channels, int64_t groups) {
  if (groups < 1 || in_channels % groups != 0 || out_channels % groups != 0) {
    fail<ShapeError>("{} input and {} output channels do not divide into {} groups.", in_channels,
                     out_channels, groups);
  }
}

Tensor initial_weight(int64_t in_channels, int64_t out_channels, Size2d kernel, int64_t groups) {
  check_groups(in_channels, out_channels, groups);
  const Dims shape{out_channels, in_channels / groups, kernel.height, kernel.width};
  check_shape(shape);
  return default_init(shape, shape.last(3).product());
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  const Op op("conv2d", x, weight, bias);
  require_images(x.shape());
  if (x.dim() == 3) return op.result(conv2d(x.unsqueeze(0), weight, bias, options).squeeze(0));
  if (weight.dim() != 4)
    fail<ShapeError>("the weight must be [out, in, height, width], not {}.", weight.shape());
  check_groups(x.size(1), weight.size(0), options.groups);
  if (x.size(1) / options.groups != weight.size(1)) {
    fail<ShapeError>("the input {} has {} channels but the weight {} expects {}.", x.shape(),
                     x.size(1), weight.shape(), weight.size(1) * options.groups);
  }
  if (bias.defined() && bias.shape() != Dims{weight.size(0)}) {
    fail<ShapeError>("the bias is {}, but there are {} output channels.", bias.shape(),
                     weight.size(0));
  }
  const Convolution convolution(x.shape(), weight.shape(), options);
  return op.result(
      convolution.output(autocast(x), autocast(weight), bias.defined() ? autocast(bias) : bias));
}

Conv2d::Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel,
               const Conv2dOptions& options)
    : weight(add_parameter("weight",
                           initial_weight(in_channels, out_channels, kernel, options.groups))),
      bias(add_parameter(
          "bias", options.bias ? default_init({out_channels}, weight.shape().last(3).product())
                               : Tensor())),
      options_(options) {}

std::string Conv2d::extra_repr() const {
  return fmt::format(
      "{}, {}, kernel_size={}, stride={}, padding={}, dilation={}, groups={}, bias={}",
      weight.size(1) * options_.groups, weight.size(0), weight.shape().last(2),
      as_dims(options_.stride), as_dims(options_.padding), as_dims(options_.dilation),
      options_.groups, bias.defined());
}

}  // namespace wick::nn
