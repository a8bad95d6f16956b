// Jacobians, Hessians and Jacobian-vector products, computed with backward passes alone.
//
// The Jacobian J of y = f(x) holds every dy[i] / dx[j]. One backward pass gives the vector-Jacobian
// product u J, for a vector u of our choice. With u = [0 1 0] that is row 1 of J, so one pass per
// row gives all of J. A backward pass is made of ordinary ops, so it can be differentiated too.
#include <wick/autograd.hpp>
#include <wick/ops.hpp>

#include "check.hpp"
#include "tensor_impl.hpp"

namespace wick {

namespace {

// x as a new node on the tape, so that the gradient counts only the function's uses of x.
Tensor as_variable(const Tensor& x, bool create_graph) {
  return create_graph && x.requires_grad() ? x.view(x.shape()) : x.detach().requires_grad_();
}

// u J. It is zeros if y does not depend on x.
Tensor times_jacobian(const Tensor& u, const Tensor& y, const Tensor& x, bool create_graph) {
  if (!y.requires_grad()) return zeros_like(x);
  return grad(y, {x},
              {.grad_outputs = {u},
               .retain_graph = true,
               .create_graph = create_graph,
               .allow_unused = true})[0];
}

}  // namespace

Tensor jacobian(const UnaryFunction& function, const Tensor& x, DerivativeOptions options) {
  const GradModeGuard recording(true);
  const Tensor input = as_variable(x, options.create_graph);
  const Tensor y = function(input);
  const Dims shape = concatenated(y.shape(), x.shape());

  std::vector<Tensor> rows;
  for (int64_t i = 0; i < y.numel(); ++i) {
    const Tensor u = zeros(y.shape(), options_of(y));
    u.flatten()[i] = 1;
    rows.push_back(times_jacobian(u, y, input, options.create_graph).flatten());
  }
  return rows.empty() ? zeros(shape, options_of(x)) : cat(rows).view(shape);
}

// The Hessian is the Jacobian of the gradient.
Tensor hessian(const UnaryFunction& function, const Tensor& x, DerivativeOptions options) {
  const auto gradient = [&](const Tensor& input) {
    const Tensor y = function(input);
    if (y.numel() != 1) {
      fail<ShapeError>("hessian: the function must give one number, not {}.", y.shape());
    }
    return times_jacobian(ones_like(y), y, input, /*create_graph=*/true);
  };
  return jacobian(gradient, x, options);
}

// J v is what forward mode computes, but two backward passes find it too. g = u J is linear in u,
// and its Jacobian with respect to u is J transposed. So a backward pass from g, starting with v,
// gives J v, whatever u was.
std::pair<Tensor, Tensor> jvp(const UnaryFunction& function, const Tensor& x, const Tensor& v,
                              DerivativeOptions options) {
  if (v.shape() != x.shape()) fail<ShapeError>("jvp: x is {} but v is {}.", x.shape(), v.shape());
  const GradModeGuard recording(true);
  const Tensor input = as_variable(x, options.create_graph);
  const Tensor y = function(input);
  const Tensor u = ones_like(y).requires_grad_();
  const Tensor g = times_jacobian(u, y, input, /*create_graph=*/true);
  return {options.create_graph ? y : y.detach(), times_jacobian(v, g, u, options.create_graph)};
}

}  // namespace wick
