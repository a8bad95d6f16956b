// Clipping: a limit on how far one bad batch can throw the parameters.
//
// By norm, every gradient is scaled alike, so the step keeps its direction. By value, it may not.
#include <algorithm>
#include <unordered_set>
#include <wick/optim.hpp>

#include "pointwise.hpp"
#include "same_gradients.hpp"

namespace wick::optim {

namespace {

// Each once, or a tied parameter's would be counted and scaled twice.
std::vector<Tensor> gradients_of(const std::vector<Parameter>& parameters, double limit) {
  if (!(limit >= 0)) fail<ValueError>("the limit cannot be {}.", limit);
  std::vector<Tensor> gradients;
  std::unordered_set<const TensorImpl*> seen;
  for (const Parameter& parameter : parameters) {
    if (parameter.grad().defined() && seen.insert(&parameter.impl()).second)
      gradients.push_back(parameter.grad());
  }
  return gradients;
}

// Gradients that were the same on every rank of a data-parallel job still are after clipping, so
// they keep the mark that saves the optimizer from comparing them.
template <class Clip>
void clip_each(const std::vector<Tensor>& gradients, const Clip& clip) {
  const bool were_averaged = std::ranges::all_of(gradients, is_averaged);
  std::ranges::for_each(gradients, clip);
  if (were_averaged) std::ranges::for_each(gradients, mark_averaged);
}

}  // namespace

// The squares are summed in float64: it is just the gradients that most need clipping whose
// squares overflow float32.
Tensor clip_grad_norm_(const std::vector<Parameter>& parameters, double max_norm) {
  const Op op("clip_grad_norm_");
  const NoGradGuard no_grad;
  const std::vector<Tensor> gradients = gradients_of(parameters, max_norm);
  if (gradients.empty()) return op.result(zeros({}));

  DType dtype = gradients[0].dtype();
  Tensor squares = zeros({}, {DType::float64, gradients[0].device()});
  for (const Tensor& g : gradients) {
    squares = squares +
              evaluate([](auto x) { return x * x; }, DType::float64, g).sum().to(squares.device());
    dtype = promote_types(dtype, g.dtype());
  }
  const Tensor norm = squares.sqrt();
  const Tensor scale = minimum(max_norm / (norm + 1e-6), 1);
  clip_each(gradients, [&](const Tensor& g) { g *= scale.to(g.device()); });
  return op.result(norm.to(dtype));
}

void clip_grad_value_(const std::vector<Parameter>& parameters, double limit) {
  const Op op("clip_grad_value_");
  const NoGradGuard no_grad;
  clip_each(gradients_of(parameters, limit), [&](const Tensor& g) { g.clamp_(-limit, limit); });
}

}  // namespace wick::optim
