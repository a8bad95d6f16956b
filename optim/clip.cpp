// Gradient clipping, which limits how far one bad batch can move the parameters.
//
// Clipping by norm scales every gradient by the same factor, which keeps the overall direction.
// Clipping by value clamps each element separately, which may change the direction.
#include <algorithm>
#include <unordered_set>
#include <wick/optim.hpp>

#include "encoding.hpp"
#include "fused.hpp"
#include "reduce.hpp"
#include "same_gradients.hpp"
#include "write.hpp"

namespace wick::optim {

namespace {

// Lists each gradient once. Otherwise a tied parameter's would be counted and scaled twice.
std::vector<Tensor> gradients_of(const Parameters& parameters, double limit) {
  if (!(limit >= 0)) fail<ValueError>("the limit cannot be {}.", limit);
  std::vector<Tensor> gradients;
  std::unordered_set<const TensorImpl*> seen;
  for (const Parameter& parameter : parameters) {
    if (parameter.grad().defined() && seen.insert(&parameter.impl()).second)
      gradients.push_back(parameter.grad());
  }
  return gradients;
}

// The squares are summed in float64, since the gradients that most need clipping are those whose
// squares overflow float32. This is a fused op: on a GPU, its definition would cost several
// launches for each tensor.
Tensor squared_norm(const std::vector<Tensor>& xs) {
  const Tensor& first = xs[0];
  const auto is_plain = [&](const Tensor& x) {
    return x.dtype() == compute_type(first.dtype()) && x.device() == first.device() &&
           x.is_contiguous();
  };
  if (has_kernel(Opcode::sum_of_squares, first) && std::ranges::all_of(xs, is_plain) &&
      std::ssize(xs) <= encoding::kMostOperands) {
    Tensor sum = make_tensor({}, DType::float64, first.device());
    std::vector<Argument> inputs;
    inputs.reserve(xs.size());
    for (const Tensor& x : xs) inputs.push_back(argument(x));
    dispatch({Opcode::sum_of_squares, std::array{argument(sum)}, inputs});
    return sum;
  }
  Tensor sum = zeros({}, {DType::float64, first.device()});
  for (const Tensor& x : xs) sum = sum + sum_of_squares(x, x.all_dims(), false).to(sum.device());
  return sum;
}

// Runs `clip`, and keeps the gradients marked as averaged (same_gradients.hpp). Gradients that were
// equal on every rank of a data-parallel job are still equal after the same clipping. So the
// optimizer need not compare their values, only a hash of how they were clipped.
template <class Clip>
void keeping_marks(const std::vector<Tensor>& gradients, double limit, const Clip& clip) {
  const bool were_averaged = std::ranges::all_of(gradients, is_averaged);
  clip();
  if (!were_averaged) return;
  for (const Tensor& g : gradients) {
    mark_averaged(g);
    uint64_t& hash = g.impl().clipping_hash;
    hash = std::hash<std::string>()(
        fmt::format("{} {} {} {}", hash, detail::modes.op, limit, gradients.size()));
  }
}

}  // namespace

Tensor clip_grad_norm_(const Parameters& parameters, double max_norm) {
  const Op op("clip_grad_norm_");
  const NoGradGuard no_grad;
  const std::vector<Tensor> gradients = gradients_of(parameters, max_norm);
  if (gradients.empty()) return op.result(zeros({}));

  DType dtype = gradients[0].dtype();
  for (const Tensor& g : gradients) dtype = promote_types(dtype, g.dtype());
  const Tensor squares = squared_norm(gradients);
  const Tensor norm = make_tensor({}, dtype, squares.device());
  const Tensor scale = make_tensor({}, compute_type(dtype), squares.device());
  const auto formula = [](Expr sum, Expr limit) {
    return std::array{sum.sqrt(), minimum(limit / (sum.sqrt() + 1e-6), 1)};
  };
  map_into(Program::cached<2>(formula), DType::float64, std::array{argument(norm), argument(scale)},
           std::array{argument(squares), argument(Scalar(max_norm))});

  std::vector<Tensor> pairs;
  for (const Tensor& g : gradients) pairs.insert(pairs.end(), {g, scale.to(g.device())});
  keeping_marks(gradients, max_norm,
                [&] { update_each(Program::cached<2>(std::multiplies()), pairs, {}); });
  return op.result(norm);
}

void clip_grad_value_(const Parameters& parameters, double limit) {
  const Op op("clip_grad_value_");
  const NoGradGuard no_grad;
  const std::vector<Tensor> gradients = gradients_of(parameters, limit);
  const auto formula = [](Expr g, Expr most) { return minimum(maximum(g, -most), most); };
  keeping_marks(gradients, limit, [&] {
    update_each(Program::cached<2>(formula), gradients, std::array{Scalar(limit)});
  });
}

}  // namespace wick::optim
