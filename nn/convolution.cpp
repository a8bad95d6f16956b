// Convolution as a matmul, by im2col.
//
// *im2col* ("image to columns") copies each window of the image into one column of a matrix. With
// the weight w flattened to [out channels, window], and ' for the transpose,
//
//   y = w columns           dw = dy columns'           d(columns) = w' dy
//
// and dx is d(columns), with each element added back to the pixel that it came from (*col2im*). The
// im2col matrix is many times the size of the image, so it is built for a few images at a time, and
// never saved.
//
// The three functions, for y, dx and dw, are each linear in both arguments, and the derivatives of
// each are the other two. To see why, note that sum(y dy) = sum(dx x) = sum(dw w) is one number
// T(x, w, dy), and each function is T's gradient with respect to one argument. So together they
// have derivatives of every order.
//
// Each function is also a fused op. The code here is the definition, and cpu/kernels/convolution/
// has kernels that give the same results without storing the im2col matrix.
#include <wick/resample.hpp>

#include "backend.hpp"
#include "fused.hpp"
#include "matmul.hpp"
#include "opcodes/window.hpp"
#include "reduce.hpp"
#include "sliding.hpp"

namespace wick::nn {

namespace {

// Packs a bfloat16 tensor into a float32 one with dimension `dim` halved. Each float32 holds the
// bits of two bfloat16s that are neighbours along that dimension.
Tensor in_pairs(const Tensor& x, int64_t dim) {
  const Dims shape = with_length(x.shape(), dim, x.size(dim) / 2);
  const Tensor split = x.detach().reshape({shape.first(dim + 1).product(), 2, -1});
  const Tensor side_by_side = make_tensor({split.size(0), split.size(2), 2}, x.dtype(), x.device());
  side_by_side.copy_(split.transpose(1, 2));
  return make_tensor({view_of(side_by_side).storage, DType::float32, Layout::contiguous(shape)});
}

class Convolution {
 public:
  Convolution(const Dims& x, const Dims& w, const Conv2dOptions& options)
      : x_shape_(x),
        w_shape_(w),
        groups_(options.groups),
        slide_(x, {w[2], w[3]}, options.stride, options.padding, options.dilation),
        pixels_(slide_.output.height * slide_.output.width) {}

  Tensor output(const Tensor& x, const Tensor& w, const Tensor& bias = {}) const {
    const Op op("conv2d", x, w, bias);
    const Dims shape = resized({x_shape_[0], w_shape_[0], 0, 0}, slide_.output);
    const Tensor y = suits(Opcode::conv2d, x, w, bias)
                         ? run_kernel(Opcode::conv2d, shape, x, w, bias)
                         : plain_output(shape, x, w, bias);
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

  Size2d output_size() const { return slide_.output; }

  Tensor input_gradient(const Tensor& dy, const Tensor& w) const {
    const Op op("conv2d_input", dy, w);
    const Tensor dx = suits(Opcode::conv2d_input, dy, w)
                          ? run_kernel(Opcode::conv2d_input, x_shape_, dy, w)
                          : plain_input_gradient(dy, w);
    return op.record(
        dx,
        wrt(
            dy, [c = *this](const Tensor& g, const Tensor& v) { return c.output(g, v); }, w),
        wrt(
            w, [c = *this](const Tensor& g, const Tensor& v) { return c.weight_gradient(v, g); },
            dy));
  }

 private:
  Tensor weight_gradient(const Tensor& dy, const Tensor& x) const {
    const Op op("conv2d_weight", dy, x);
    const Tensor dw = suits(Opcode::conv2d_weight, dy, x) ? fused_weight_gradient(dy, x)
                                                          : plain_weight_gradient(dy, x);
    return op.record(
        dw,
        wrt(
            dy, [c = *this](const Tensor& g, const Tensor& v) { return c.output(v, g); }, x),
        wrt(
            x, [c = *this](const Tensor& g, const Tensor& v) { return c.input_gradient(v, g); },
            dy));
  }

  // y = w columns.
  Tensor plain_output(const Dims& shape, const Tensor& x, const Tensor& w,
                      const Tensor& bias) const {
    Tensor y = empty(shape, options_of(x));
    for_each_chunk(plain_chunk(x), [&](const auto& chunk) {
      const Tensor addend =
          bias.defined() ? bias.reshape({groups_, w_shape_[0] / groups_, 1}) : bias;
      as_rows(chunk(y)).copy_(general_matmul(as_matrices(w), im2col(chunk(x)), {}, addend));
    });
    return y;
  }

  // dx, from d(columns) = w' dy.
  Tensor plain_input_gradient(const Tensor& dy, const Tensor& w) const {
    Tensor dx = empty(x_shape_, options_of(dy));
    for_each_chunk(plain_chunk(dy), [&](const auto& chunk) {
      const Tensor padded = zeros(resized(chunk(dx).shape(), slide_.padded), wide_options(dy));
      const Tensor targets = slide_.windows(padded);
      const Tensor parts =
          general_matmul(as_matrices(w), as_rows(chunk(dy)), {.a = true}).view(targets.shape());
      // col2im. Windows overlap, so adding them all at once would write twice to one pixel. But
      // element (i, j) is a different pixel in every window, so one op can add all such elements.
      for (int64_t i = 0; i < slide_.kernel.height; ++i) {
        for (int64_t j = 0; j < slide_.kernel.width; ++j)
          targets.select(2, i).select(2, j) += parts.select(2, i).select(2, j);
      }
      chunk(dx).copy_(slide_.unpad(padded));
    });
    return dx;
  }

  // dw = dy columns', summed over the images.
  Tensor plain_weight_gradient(const Tensor& dy, const Tensor& x) const {
    const Tensor dw = zeros(w_shape_, wide_options(dy));
    for_each_chunk(plain_chunk(dy), [&](const auto& chunk) {
      // Computes dw' = columns dy', so that the operand read transposed is dy, the smaller one.
      const Tensor each = general_matmul(im2col(chunk(x)), as_rows(chunk(dy)), {.b = true});
      as_matrices(dw) += each.to(dw.dtype()).sum(0).transpose(1, 2);
    });
    return dw.to(dy.dtype());
  }

  // Whether the fused kernel can take these operands. Mismatched operands go to the definition,
  // which reports the error.
  bool suits(Opcode opcode, const Tensor& a, const Tensor& b, const Tensor& bias = {}) const {
    const auto is_like_a = [&](const Tensor& other) {
      return !other.defined() || (other.dtype() == a.dtype() && other.device() == a.device());
    };
    return is_floating(a.dtype()) && x_shape_.product() > 0 && w_shape_.product() > 0 &&
           is_like_a(b) && is_like_a(bias) && has_kernel(opcode, a);
  }

  Tensor run_kernel(Opcode opcode, const Dims& shape, const Tensor& a, const Tensor& b,
                    const Tensor& bias = {}) const {
    const Tensor result = make_tensor(shape, compute_type(a.dtype()), a.device());
    // y sums over the input channels, dx over the output channels, and dw over the images. Packing
    // bfloat16s in pairs along that dimension gives the layout of a float32 convolution with half
    // as many terms in each sum.
    const int64_t a_dim = opcode == Opcode::conv2d_weight ? 0 : 1;
    const int64_t b_dim = opcode == Opcode::conv2d ? 1 : 0;
    const int64_t summed = a.size(a_dim) / (a_dim == 1 ? groups_ : 1);
    const bool pairs = a.dtype() == DType::bfloat16 && summed % 2 == 0 && w_shape_[1] > 1 &&
                       backend_for(a.device()).convolves_pairs();
    emit_windowed(opcode, {result},
                  {pairs ? in_pairs(a, a_dim) : a, pairs ? in_pairs(b, b_dim) : b},
                  {slide_.stride, slide_.padding, slide_.dilation}, bias, pairs);
    return result.to(a.dtype());
  }

  // The kernel needs a contiguous dy, but the gradient of a sum is one number, broadcast. Such a dy
  // is copied a chunk of images at a time. A chunk is small compared with the scratch budget, but
  // large compared with dw, since each chunk's result is added to dw.
  Tensor fused_weight_gradient(const Tensor& dy, const Tensor& x) const {
    const int64_t images =
        std::max(budget(dy) / 4, 4 * w_shape_.product()) / (w_shape_[0] * pixels_) + 1;
    if (dy.is_contiguous() || images >= x_shape_[0]) {
      return run_kernel(Opcode::conv2d_weight, w_shape_, dy, x);
    }
    Tensor dw = zeros(w_shape_, wide_options(dy));
    for_each_chunk(images, [&](const auto& chunk) {
      dw += run_kernel(Opcode::conv2d_weight, w_shape_, widened(chunk(dy)), chunk(x));
    });
    return dw.to(dy.dtype());
  }

  static TensorOptions wide_options(const Tensor& x) {
    return {compute_type(x.dtype()), x.device()};
  }

  // How many elements fit in the scratch memory that the device works best with.
  static int64_t budget(const Tensor& like) {
    return backend_for(like.device()).preferred_scratch_bytes() / size_of(like.dtype());
  }

  // How many images the definition takes at a time. Each image needs memory for its im2col matrix,
  // its output, and its term of dw.
  int64_t plain_chunk(const Tensor& like) const {
    const int64_t per_image =
        (x_shape_[1] * slide_.taps() + w_shape_[0]) * pixels_ + w_shape_.product();
    return std::max<int64_t>(budget(like) / std::max<int64_t>(per_image, 1) / 2 * 2, 2);
  }

  // Calls body(chunk) for each run of `images` images. chunk(t) narrows any batch t to that run.
  template <class Body>
  void for_each_chunk(int64_t images, const Body& body) const {
    const NoGradGuard no_grad;
    const AutocastGuard as_given(false);
    for (int64_t first = 0; first < x_shape_[0]; first += images) {
      body([&](const Tensor& batch) {
        return batch.narrow(0, first, std::min(images, x_shape_[0] - first));
      });
    }
  }

  // The im2col matrices: [images, groups, window, output pixels].
  Tensor im2col(const Tensor& x) const {
    return slide_.windows(slide_.pad(x, 0))
        .reshape({x.size(0), groups_, w_shape_.last(3).product(), pixels_});
  }

  // [groups, out channels of a group, window]
  Tensor as_matrices(const Tensor& w) const {
    return w.reshape({groups_, w_shape_[0] / groups_, w_shape_.last(3).product()});
  }

  // [images, groups, out channels of a group, output pixels]
  Tensor as_rows(const Tensor& y) const {
    return y.reshape({y.size(0), groups_, w_shape_[0] / groups_, pixels_});
  }

  Dims x_shape_;
  Dims w_shape_;
  int64_t groups_;
  Sliding slide_;
  int64_t pixels_;  // of each output image, and so the columns of its im2col matrix
};

void check_groups(int64_t inputs, int64_t outputs, int64_t groups) {
  if (groups < 1 || inputs % groups != 0 || outputs % groups != 0) {
    fail<ShapeError>("{} input and {} output channels do not divide into {} groups.", inputs,
                     outputs, groups);
  }
}

void check_weight_rank(const Tensor& weight) {
  if (weight.dim() != 4)
    fail<ShapeError>("the weight must have 4 dimensions, not be {}.", weight.shape());
}

void check_channels(const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t inputs,
                    int64_t outputs) {
  if (x.size(1) != inputs) {
    fail<ShapeError>("the input {} has {} channels but the weight {} expects {}.", x.shape(),
                     x.size(1), weight.shape(), inputs);
  }
  if (bias.defined() && bias.shape() != Dims{outputs}) {
    fail<ShapeError>("the bias is {}, but there are {} output channels.", bias.shape(), outputs);
  }
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dOptions& options) {
  const Op op("conv2d", x, weight, bias);
  require_images(x.shape());
  if (x.dim() == 3) return op.result(conv2d(x.unsqueeze(0), weight, bias, options).squeeze(0));
  check_weight_rank(weight);
  check_groups(x.size(1), weight.size(0), options.groups);
  check_channels(x, weight, bias, weight.size(1) * options.groups, weight.size(0));
  const Convolution convolution(x.shape(), weight.shape(), options);
  return op.result(
      convolution.output(autocast(x), autocast(weight), bias.defined() ? autocast(bias) : bias));
}

// A convolution is a linear map y = M x, so its input gradient is dx = M' dy. The transposed
// convolution is M' x: the same function, with x in the role of dy.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTranspose2dOptions& options) {
  const Op op("conv_transpose2d", x, weight, bias);
  require_images(x.shape());
  if (x.dim() == 3)
    return op.result(conv_transpose2d(x.unsqueeze(0), weight, bias, options).squeeze(0));
  check_weight_rank(weight);
  const int64_t outputs = weight.size(1) * std::clamp<int64_t>(options.groups, 0, weight.size(0));
  check_groups(weight.size(0), outputs, options.groups);
  check_channels(x, weight, bias, weight.size(0), outputs);

  const auto enlarged = [&](int64_t dim, int64_t Size2d::* axis) {
    const int64_t stride = options.stride.*axis;
    const int64_t dilation = options.dilation.*axis;
    const int64_t extra = options.output_padding.*axis;
    for (const int64_t setting : {stride, dilation, options.padding.*axis}) {
      if (setting < 0 || setting > kMaxWindowSetting)
        fail<ValueError>("a stride, padding or dilation cannot be {}.", setting);
    }
    if (extra < 0 || extra >= std::max(stride, dilation)) {
      fail<ValueError>("an output_padding of {} is not less than the stride or the dilation.",
                       extra);
    }
    const int64_t size = (x.size(dim) - 1) * stride + dilation * (weight.size(dim) - 1) + 1 +
                         extra - 2 * (options.padding.*axis);
    if (size < 1)
      fail<ShapeError>("a padding of {} leaves nothing of {}.", options.padding.*axis, x.shape());
    return size;
  };
  const Dims shape{x.size(0), outputs, enlarged(2, &Size2d::height), enlarged(3, &Size2d::width)};
  const Convolution convolution(
      shape, weight.shape(), {options.stride, options.padding, options.dilation, options.groups});

  // An output_padding as large as the stride makes room for more windows than x has pixels.
  const Size2d windows = convolution.output_size();
  Tensor dy = autocast(x);
  if (as_dims(windows) != x.shape().last(2)) {
    dy = pad(dy, {0, windows.width - x.size(3), 0, windows.height - x.size(2)});
  }
  const Tensor w = autocast(weight);
  if (w.dtype() != dy.dtype())
    fail<DTypeError>("the input is {} but the weight is {}.", dy.dtype(), w.dtype());
  if (!bias.defined()) return op.result(convolution.input_gradient(dy, w));
  // Round to 16 bits only after the bias has been added.
  const auto wide = [](const Tensor& t) {
    return is_floating(t.dtype()) && !detail::modes.autocast ? widened(t) : t;
  };
  const Tensor y = convolution.input_gradient(wide(dy), wide(w));
  return op.result((y + bias.view({outputs, 1, 1})).to(dy.dtype()));
}

}  // namespace wick::nn
