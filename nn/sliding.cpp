// A sliding window as views, and as the operands of an instruction. sliding.hpp has the idea.
#include "sliding.hpp"

#include <algorithm>

#include "opcodes/window.hpp"
#include "reduce.hpp"

namespace wick::nn {

namespace {

void require_at_least(const char* name, Size2d size, int64_t least) {
  constexpr int64_t kMost = kMaxWindowSetting;
  if (std::min(size.height, size.width) < least || std::max(size.height, size.width) > kMost) {
    fail<ValueError>("the {} must be from {} to {}, not {}.", name, least, kMost, as_dims(size));
  }
}

}  // namespace

void require_images(const Dims& shape) {
  if ((shape.size() != 3 && shape.size() != 4) || shape.last(2).product() == 0) {
    fail<ShapeError>(
        "it needs images, [batch, channels, height, width] or one without the batch, not {}.",
        shape);
  }
}

Sliding::Sliding(const Dims& shape, Size2d its_kernel, Size2d its_stride, Size2d its_padding,
                 Size2d its_dilation)
    : kernel(its_kernel), stride(its_stride), padding(its_padding), dilation(its_dilation) {
  require_images(shape);
  require_at_least("kernel", kernel, 1);
  require_at_least("stride", stride, 1);
  require_at_least("padding", padding, 0);
  require_at_least("dilation", dilation, 1);
  image = {shape[shape.size() - 2], shape.back()};
  const Axis down{image.height, kernel.height, stride.height, padding.height, dilation.height};
  const Axis across{image.width, kernel.width, stride.width, padding.width, dilation.width};
  padded = {down.padded(), across.padded()};
  const Size2d reach{down.reach(), across.reach()};
  if (reach.height > padded.height || reach.width > padded.width) {
    fail<ShapeError>("the kernel covers {}, but the padded image is only {}.", as_dims(reach),
                     as_dims(padded));
  }
  output = {down.outputs(), across.outputs()};
}

Tensor Sliding::pad(const Tensor& x, Scalar value) const {
  if (padding.height == 0 && padding.width == 0) return x.contiguous();
  Tensor result = full(resized(x.shape(), padded), value, options_of(x));
  unpad(result).copy_(x);
  return result;
}

Tensor Sliding::unpad(const Tensor& x) const {
  return x.narrow(-2, padding.height, image.height).narrow(-1, padding.width, image.width);
}

Tensor Sliding::windows(const Tensor& x) const {
  const Dims taps = resized(Layout::contiguous(x.shape()).strides,
                            {dilation.height * padded.width, dilation.width});
  return x.as_strided(concatenated(resized(x.shape(), kernel), {output.height, output.width}),
                      concatenated(taps, {stride.height * padded.width, stride.width}));
}

Tensor Sliding::tap(const Tensor& x, int64_t index) const {
  const int64_t offset =
      index / kernel.width * dilation.height * padded.width + index % kernel.width * dilation.width;
  const Dims strides =
      resized(Layout::contiguous(x.shape()).strides, {stride.height * padded.width, stride.width});
  return x.as_strided(resized(x.shape(), output), strides, offset);
}

void emit_windowed(Opcode opcode, std::initializer_list<Tensor> outputs,
                   std::initializer_list<Tensor> inputs, const std::array<Size2d, 3>& settings,
                   const Tensor& last, bool holds_pairs) {
  const NoGradGuard no_grad;
  detail::PooledVector<Operand> operands;
  for (const Tensor& x : inputs) operands.emplace_back(widened(x).contiguous());
  for (const Size2d size : settings) operands.insert(operands.end(), {size.height, size.width});
  if (last.defined()) operands.emplace_back(widened(last).contiguous());

  detail::PooledVector<Argument> arguments;
  for (const Tensor& y : outputs) {
    if (y.defined()) arguments.push_back(argument(y));
  }
  const size_t results = arguments.size();
  for (const Operand& operand : operands) arguments.push_back(argument(operand));
  // TF32 holds any 16-bit float exactly, so a GPU can multiply widened inputs on its tensor cores.
  const auto is_narrow = [](const Tensor& x) { return size_of(x.dtype()) == 2; };
  dispatch({.opcode = opcode,
            .outputs = std::span(arguments).first(results),
            .inputs = std::span(arguments).subspan(results),
            .compute = holds_pairs ? DType::bfloat16 : DType::float32,
            .tf32 = detail::modes.tf32 || std::ranges::any_of(inputs, is_narrow)});
}

}  // namespace wick::nn
