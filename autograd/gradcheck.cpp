// Checking derivatives against central differences:  f'(x) ≈ (f(x + h) - f(x - h)) / 2h.
//
// That estimate has a truncation error of about h^2, and a rounding error of about ε/h for machine
// epsilon ε. With h = 1e-6 in float64 their sum is near 1e-10. In float32 no h is good enough.
#include <cmath>
#include <wick/autograd.hpp>
#include <wick/modes.hpp>
#include <wick/ops.hpp>
#include <wick/random.hpp>

#include "check.hpp"

namespace wick {

namespace {

std::vector<Tensor> fresh_copies(const std::vector<Tensor>& inputs) {
  std::vector<Tensor> copies;
  copies.reserve(inputs.size());
  for (const Tensor& x : inputs) {
    copies.push_back(x.detach().clone().requires_grad_(x.requires_grad()));
  }
  return copies;
}

std::vector<Tensor> differentiable(std::vector<Tensor> inputs) {
  std::erase_if(inputs, [](const Tensor& x) { return !x.requires_grad(); });
  return inputs;
}

// The function's values with one element of one input moved by `step`.
std::vector<double> perturbed(const TensorFunction& function, const std::vector<Tensor>& inputs,
                              size_t input, int64_t element, double step) {
  const std::vector<Tensor> moved = fresh_copies(inputs);
  moved[input].detach().flatten()[element] += step;
  return function(moved).to_vector<double>();
}

}  // namespace

bool gradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options) {
  const GradModeGuard recording(true);
  const std::vector<Tensor> at = fresh_copies(inputs);
  if (differentiable(at).empty()) fail<ValueError>("gradcheck: no input requires a gradient.");

  for (size_t i = 0; i < at.size(); ++i) {
    if (!at[i].requires_grad()) continue;
    if (at[i].dtype() != DType::float64) {
      fail<DTypeError>("gradcheck: input {} is {}, but finite differences need float64.", i,
                       at[i].dtype());
    }
    // Both sides are flattened, since together they may have more dimensions than a tensor can.
    const auto of_this_input = [&](const Tensor& x) {
      std::vector<Tensor> arguments = at;
      arguments[i] = x.view(at[i].shape());
      return function(arguments).flatten();
    };
    const std::vector<double> rows = jacobian(of_this_input, at[i].flatten()).to_vector<double>();
    for (int64_t j = 0; j < at[i].numel(); ++j) {
      const std::vector<double> above = perturbed(function, at, i, j, options.eps);
      const std::vector<double> below = perturbed(function, at, i, j, -options.eps);
      for (size_t k = 0; k < above.size(); ++k) {
        const double found = rows.at(k * at[i].numel() + j);
        const double estimate = (above.at(k) - below.at(k)) / (2 * options.eps);
        if (std::fabs(found - estimate) <= options.atol + options.rtol * std::fabs(estimate))
          continue;
        fail<AutogradError>(
            "gradcheck: the derivative of output element {} with respect to element {} of input {} "
            "is {} on the tape but {} by finite differences.",
            k, j, i, found, estimate);
      }
    }
  }
  return true;
}

// The gradient is itself a function of the inputs and of dy, so check its first derivatives.
bool gradgradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options) {
  const GradModeGuard recording(true);
  const Tensor output = function(fresh_copies(inputs));
  // Any dy whose elements differ will do. Sines leave the random generator's state unchanged.
  const Tensor counts = arange(output.numel(), {DType::float64, output.device()});
  std::vector<Tensor> with_dy = inputs;
  with_dy.push_back((counts + 1).sin().view(output.shape()).requires_grad_());

  const auto gradient = [&](const std::vector<Tensor>& arguments) {
    const std::vector<Tensor> xs(arguments.begin(), arguments.end() - 1);
    std::vector<Tensor> parts =
        grad(function(xs), differentiable(xs),
             {.grad_outputs = {arguments.back()}, .create_graph = true, .allow_unused = true});
    for (Tensor& part : parts) part = part.flatten();
    return cat(parts);
  };
  return gradcheck(gradient, with_dy, options);
}

}  // namespace wick
