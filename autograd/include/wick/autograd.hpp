// Functional autograd, gradient checks, and a picture of the tape. See also Tensor::backward.
#pragma once

#include <wick/state_dict.hpp>

namespace wick {

// Options for `grad`. `retain_graph` and `create_graph` mean the same as in BackwardOptions.
struct GradOptions {
  std::vector<Tensor> grad_outputs{};  // one for each output; outputs of one element need none
  std::optional<bool> retain_graph{};  // keep the saved tensors; by default, if create_graph
  bool create_graph = false;           // record the pass, for higher derivatives
  bool allow_unused = false;           // give zeros for an input that no output depends on
};

// The gradient of the outputs with respect to each input, by reverse mode (backpropagation). No
// tensor's grad() changes.
//
// An input that no output depends on is usually a mistake, so it is an error. A derivative counts
// as depending on everything that its function depended on. So the second derivative of 3x is
// zeros, and not an error.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

// The same for one output. It is a template so that {y} still means a list.
template <std::derived_from<Tensor> Output>
std::vector<Tensor> grad(const Output& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {}) {
  return grad(std::vector<Tensor>{output}, inputs, options);
}

// The same with respect to a module's parameters, as in grad(loss, net.parameters()).
template <class Outputs = std::vector<Tensor>, std::same_as<Parameter> Input>
std::vector<Tensor> grad(const Outputs& outputs, const std::vector<Input>& inputs,
                         const GradOptions& options = {}) {
  return grad(outputs, std::vector<Tensor>(inputs.begin(), inputs.end()), options);
}

// Tensor::backward for several outputs at once. `gradients` is as grad_outputs above.
void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& gradients = {},
              const BackwardOptions& options = {});

// ---- Derivatives of a function at a point (jacobian.cpp). x need not require a gradient. ----

// y = f(x), made of ops so that the tape can follow it.
using UnaryFunction = std::function<Tensor(const Tensor&)>;

// Options for `jacobian`, `hessian` and `jvp`.
struct DerivativeOptions {
  bool create_graph = false;  // record the computation, so that the result is differentiable
};

// Every dy[i] / dx[j], with y's dimensions first. It takes a backward pass for each element of y.
Tensor jacobian(const UnaryFunction& function, const Tensor& x, DerivativeOptions options = {});

// Every second derivative of a scalar function. The result has x's dimensions twice over.
Tensor hessian(const UnaryFunction& function, const Tensor& x, DerivativeOptions options = {});

// y, and the Jacobian-vector product J v: how fast y changes as x moves in the direction v.
std::pair<Tensor, Tensor> jvp(const UnaryFunction& function, const Tensor& x, const Tensor& v,
                              DerivativeOptions options = {});

// ---- Checks and a picture ----

// How closely the tape has to agree with the finite differences.
struct GradcheckOptions {
  double eps = 1e-6;   // the step of the finite difference
  double atol = 1e-6;  // a derivative must be within atol + rtol * |estimate| of its estimate
  double rtol = 1e-5;
};

// A function under test. It gets all its inputs in one list.
using TensorFunction = std::function<Tensor(const std::vector<Tensor>&)>;

// Compares every derivative of `function`, with respect to each input that requires a gradient,
// with a finite difference. Those inputs must be float64. Returns true, or throws AutogradError
// for the first derivative that differs.
bool gradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options = {});

// The same for second derivatives.
bool gradgradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options = {});

// The tape that led to `output`, in Graphviz's DOT language. Leaves in `named` show their names.
std::string tape_to_graphviz(const Tensor& output, const std::vector<Parameter>& named = {});

}  // namespace wick
