// The functions behind the simplest layers.
//
// `linear` is x times the transposed weight, plus the bias: one matmul. Nearly all of its code
// checks the shapes, so that a mistake gets a clear error.
//
// Read next: module_state.cpp, for how a module lists the weights that these functions are given.
#include <wick/functional.hpp>
#include <wick/random.hpp>

#include "matmul.hpp"
#include "reduce.hpp"

namespace wick::nn {

namespace {

void require_integers(const Tensor& x) {
  if (kind_of(x.dtype()) != Kind::integer)
    fail<DTypeError>("it needs integers, not {}.", x.dtype());
}

// Dropout, with one random draw for each element of `mask_shape`, which broadcasts to x. The op is
// linear, so the gradient goes through the same mask and scale as the values did.
Tensor drop(const char* name, const Tensor& x, const Dims& mask_shape, double p, bool training) {
  const Op op(name, x);
  if (!(p >= 0 && p <= 1)) fail<ValueError>("the probability must be from 0 to 1, not {}.", p);
  if (!training || p == 0) return op.result(x);
  require_floating(x);
  const Tensor keep = rand(mask_shape, {DType::float32, x.device()}) >= p;
  const Operand scale = p < 1 ? 1 / (1 - p) : 0;
  const auto formula = [](auto value, auto kept, auto factor) {
    return where(kept, value * factor, 0);
  };
  return op.record(evaluate(formula, x.dtype(), x, keep, scale),
                   wrt(x, fused(formula), keep, scale));
}

}  // namespace

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Op op("linear", x, weight, bias);
  if (weight.dim() == 1) {  // a single output, with no dimension for it
    return op.result(linear(x, weight.unsqueeze(0), bias).squeeze(-1));
  }
  if (x.dim() == 0 || weight.dim() != 2) {
    fail<ShapeError>("it needs an input [..., in] and a weight [out, in], not {} and {}.",
                     x.shape(), weight.shape());
  }
  if (x.size(-1) != weight.size(1)) {
    const bool flat_fits = x.dim() > 2 && x.shape().last(x.dim() - 1).product() == weight.size(1);
    fail<ShapeError>("the input {} has {} features but the weight {} expects {}.{}", x.shape(),
                     x.size(-1), weight.shape(), weight.size(1),
                     flat_fits ? " flatten(1) would make it fit." : "");
  }
  // {.b = true} reads the second operand as transposed. The same instruction adds the bias.
  if (x.dim() == 2) return op.result(general_matmul(x, weight, {.b = true}, bias));

  // An input [2, 5, 4] is reshaped to [10, 4]: one tall matmul is faster than two short ones.
  const Dims shape = with_length(x.shape(), -1, weight.size(0));
  const Tensor rows = x.reshape({x.shape().first(x.dim() - 1).product(), x.size(-1)});
  if (bias.defined() && bias.dim() > 1)
    return op.result(general_matmul(rows, weight, {.b = true}).view(shape) + bias);
  return op.result(general_matmul(rows, weight, {.b = true}, bias).view(shape));
}

// An embedding lookup equals the matmul one_hot(indices) weight, without the work on zeros. Its
// gradient adds each row of dy to the weight's row that it came from, which is what the backward
// function of index_select does.
Tensor embedding(const Tensor& indices, const Tensor& weight, std::optional<int64_t> padding_idx) {
  const Op op("embedding", indices, weight);
  if (weight.dim() != 2)
    fail<ShapeError>("the weight must be [count, features], not {}.", weight.shape());
  const int64_t count = weight.size(0);
  if (padding_idx && (*padding_idx < -count || *padding_idx >= count)) {
    fail<IndexError>("padding_idx {} is out of range for {} rows.", *padding_idx, count);
  }
  const Dims shape = concatenated(indices.shape(), weight.size(1));
  const Tensor rows = weight.index_select(0, indices.flatten()).view(shape);
  if (!padding_idx) return op.result(rows);
  const Tensor is_padding = indices.unsqueeze(-1) == (*padding_idx + count) % count;
  return op.result(where(is_padding, rows.detach(), rows));
}

Tensor one_hot(const Tensor& labels, int64_t num_classes) {
  const Op op("one_hot", labels);
  require_integers(labels);
  if (num_classes == -1) num_classes = std::max<int64_t>(labels.amax().item<int64_t>() + 1, 1);
  if (num_classes < 1) fail<ValueError>("there cannot be {} classes.", num_classes);
  const Tensor classes = arange(num_classes, {.device = labels.device()});
  const Tensor y = evaluate(std::equal_to(), DType::int64, labels.unsqueeze(-1), classes);
  check_range(Opcode::check_label, labels, 0, num_classes - 1, y);
  return op.result(y);
}

Tensor dropout(const Tensor& x, double p, bool training) {
  return drop("dropout", x, x.shape(), p, training);
}

Tensor dropout2d(const Tensor& x, double p, bool training) {
  if (x.dim() != 4) {  // three dimensions might be one image, or a batch of sequences
    fail<ShapeError>("dropout2d: it needs [batch, channels, height, width], not {}.", x.shape());
  }
  return drop("dropout2d", x, {x.size(0), x.size(1), 1, 1}, p, training);
}

Tensor normalize(const Tensor& x, Dim dim, double eps) {
  const Op op("normalize", x);
  require_floating(x);
  const Tensor wide = widened(x);
  return op.result((wide / maximum(wide.norm(2, dim.value, true), eps)).to(x.dtype()));
}

// Dividing the dot product by the two norms would be less work, but the product could overflow.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, Dim dim, double eps) {
  const Op op("cosine_similarity", a, b);
  const DType dtype = result_type_of(a, b);
  if (!is_floating(dtype)) fail<DTypeError>("it needs floating tensors, not {}.", dtype);
  const Dims shape = broadcast_shapes(a.shape(), b.shape());
  const auto unit = [&](const Tensor& x) {
    return normalize(x.to(compute_type(dtype)).expand(shape), dim, eps);
  };
  return op.result(narrowed((unit(a) * unit(b)).sum(dim.value), dtype));
}

}  // namespace wick::nn
