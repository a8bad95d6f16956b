// Layer, RMS and batch norm, as formulas with totals (kernels/map_reduce.cuh). nn/norms.cpp has the
// maths.
//
// A mean is found as an offset from one of the elements. So a large mean costs no digits, and a
// constant gives exactly 0.
#include "launch.hpp"

namespace wick::cuda {
namespace {

constexpr DimSet kAllButLast = 0xFE;
constexpr DimSet kAllButChannels = 0b101;  // of [batch, channels, length]

View first_along(View x, DimSet dims) {
  x.layout.shape = without_dims(x.shape(), dims);
  return x;
}

// A row as (x - origin - offset) factor. RMS norm does not center it.
template <bool kCenters>
struct Standardized {
  Standardized(Expr x, Expr origin, Expr eps)
      : offset(kCenters ? (x - origin).mean_over(kLastDim) : 0),
        centered(kCenters ? x - origin - offset : x),
        factor(1 / ((centered * centered).mean_over(kLastDim) + eps).sqrt()) {}

  Expr offset;
  Expr centered;
  Expr factor;
};

template <bool kCenters>
void layer_norm(const Instruction& in, Target& target) {
  const auto formula = [](Expr x, Expr origin, Expr weight, Expr eps, Expr bias) {
    const Standardized<kCenters> row(x, origin, eps);
    return row.centered * row.factor * weight + bias;
  };
  const View& x = in.input(0);
  const Scalar zero = 0;
  map(Program::cached<5>(formula), x.dtype, {in.outputs[0]},
      {x, first_along(x, kLastDim), in.inputs[1], in.inputs[2],
       in.inputs.size() > 4 ? in.inputs[4] : zero},
      target);
}

// dx needs totals along the rows, and the weights' gradients need totals down the columns. The
// first launch leaves the second each row's offset and factor.
template <bool kCenters>
void layer_norm_backward(const Instruction& in, Target& target) {
  const auto along_rows = [](Expr x, Expr origin, Expr weight, Expr eps, Expr dy) {
    const auto [offset, centered, factor] = Standardized<kCenters>(x, origin, eps);
    const Expr g = dy * weight;
    const Expr along = (g * centered).mean_over(kLastDim) * factor;
    const Expr rest = (kCenters ? g - g.mean_over(kLastDim) : g) - centered * factor * along;
    return std::array{factor * rest, offset, factor};
  };
  const auto down_columns = [](Expr x, Expr origin, Expr offset, Expr factor, Expr dy) {
    const Expr unit = (kCenters ? x - origin - offset : x) * factor;
    return std::array{weigh(dy, unit).sum_over(kAllButLast), dy.sum_over(kAllButLast)};
  };
  const View& x = in.input(0);
  const View origin = first_along(x, kLastDim);
  const View offset = target.temporary(origin.shape(), compute_type(x.dtype));
  const View factor = target.temporary(origin.shape(), compute_type(x.dtype));
  map(Program::cached<5>(along_rows), x.dtype, {in.outputs[0], offset, factor},
      {x, origin, in.inputs[1], in.inputs[2], in.inputs[4]}, target);
  map(Program::cached<5>(down_columns), x.dtype, {in.outputs[1], in.outputs[2]},
      {x, origin, offset, factor, in.inputs[4]}, target);
}

// [channels] as [channels, 1], which broadcasts to [batch, channels, length].
View column(const Argument& x) { return x.view->with(x.view->layout.unsqueezed(1)); }

// A variance's tallies are float64, so for float32 one walk gives both moments with digits to
// spare. For float64 there are none, and the variance waits for the mean.
template <bool kIsDouble>
void batch_norm_training(const Instruction& in, Target& target) {
  const auto formula = [](Expr x, Expr origin, Expr weight, Expr bias, Expr eps) {
    const Expr offset = (x - origin).mean_over(kAllButChannels);
    const Expr centered = x - origin - offset;
    const Expr variance = (kIsDouble ? centered : x - origin).variance_over(kAllButChannels);
    const Expr mean = origin + offset;
    return std::array{centered * (weight / (variance + eps).sqrt()) + bias, mean, variance,
                      origin - mean + offset};
  };
  const View& x = in.input(0);
  map(Program::cached<5>(formula), x.dtype,
      {in.outputs[0], column(in.outputs[1]), column(in.outputs[2]), column(in.outputs[3])},
      {x, first_along(x, kAllButChannels), column(in.inputs[1]), column(in.inputs[2]),
       in.inputs[3]},
      target);
}

void batch_norm(const Instruction& in, Target& target) {
  const auto formula = [](Expr x, Expr weight, Expr bias, Expr eps, Expr mean, Expr variance) {
    return (x - mean) * (weight / (variance + eps).sqrt()) + bias;
  };
  map(Program::cached<6>(formula), in.input().dtype, {in.outputs[0]},
      {in.inputs[0], column(in.inputs[1]), column(in.inputs[2]), in.inputs[3], column(in.inputs[4]),
       column(in.inputs[5])},
      target);
}

template <bool kIsTraining>
void batch_norm_backward(const Instruction& in, Target& target) {
  const auto formula = [](Expr x, Expr weight, Expr dy, Expr eps, Expr mean, Expr variance,
                          Expr remainder, Expr count) {
    const Expr centered = x - mean - remainder;
    const Expr factor = 1 / (variance + eps).sqrt();
    const Expr dbias = dy.sum_over(kAllButChannels);
    const Expr dweight = weigh(weigh(dy, centered).sum_over(kAllButChannels), factor);
    const Expr scale = weight * factor;
    const Expr dx = kIsTraining
                        ? scale * (dy - dbias / count - centered * (dweight * factor / count))
                        : weigh(dy, scale);
    return std::array{dx, dweight, dbias};
  };
  const View& x = in.input(0);
  const Scalar zero = 0;
  const Scalar count = x.layout.numel() / x.shape()[1];
  const bool has_remainder = in.inputs.size() > 7;
  const View remainder = has_remainder ? column(in.inputs[7]) : View();
  map(Program::cached<8>(formula), x.dtype,
      {in.outputs[0], column(in.outputs[1]), column(in.outputs[2])},
      {x, column(in.inputs[1]), in.inputs[2], in.inputs[3], column(in.inputs[5]),
       column(in.inputs[6]), has_remainder ? Argument(remainder) : zero, count},
      target);
}

}  // namespace

void lower_norm(const Instruction& in, Target& target) {
  const auto is_set = [&](size_t input) { return in.scalar(input).integer() != 0; };
  switch (in.opcode) {
    case Opcode::layer_norm:
      return is_set(3) ? layer_norm<true>(in, target) : layer_norm<false>(in, target);
    case Opcode::layer_norm_backward:
      return is_set(3) ? layer_norm_backward<true>(in, target)
                       : layer_norm_backward<false>(in, target);
    case Opcode::batch_norm_training:
      if (in.input().dtype == DType::float64) return batch_norm_training<true>(in, target);
      return batch_norm_training<false>(in, target);
    case Opcode::batch_norm_backward:
      return is_set(4) ? batch_norm_backward<true>(in, target)
                       : batch_norm_backward<false>(in, target);
    default:
      return batch_norm(in, target);
  }
}

}  // namespace wick::cuda
