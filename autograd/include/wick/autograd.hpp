// Gradients as values, checks on them, and a picture of the tape. For `backward`, see Tensor.
#pragma once

#include <wick/state_dict.hpp>

namespace wick {

struct GradOptions {
  std::vector<Tensor> grad_outputs{};  // one for each output; outputs of one element need none
  std::optional<bool> retain_graph{};  // keep the saved tensors; by default, if create_graph
  bool create_graph = false;           // make the results differentiable in their turn
  bool allow_unused = false;           // give zeros for an input that no output depends on
};

// The gradient of the outputs with respect to each input, by reverse mode (backpropagation). It
// leaves every grad() alone.
//
// An input that plays no part is usually a mistake, so it is an error. A derivative counts as
// depending on all that its function did: the second derivative of 3x is zeros, and no error.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

template <std::derived_from<Tensor> Output>  // a template, so that {y} means the list
std::vector<Tensor> grad(const Output& output, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {}) {
  return grad(std::vector<Tensor>{output}, inputs, options);
}

// Tensor::backward for several outputs at once. `gradients` is as grad_outputs above.
void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& gradients = {},
              const BackwardOptions& options = {});

struct GradcheckOptions {
  double eps = 1e-6;   // the step of the finite difference
  double atol = 1e-6;  // a derivative must be within atol + rtol * |estimate| of its estimate
  double rtol = 1e-5;
};

using TensorFunction = std::function<Tensor(const std::vector<Tensor>&)>;

// Compares every derivative of `function`, with respect to each input that requires a gradient,
// with a finite difference. Those inputs must be float64. Returns true, or throws AutogradError
// with the first one that differs.
bool gradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
               const GradcheckOptions& options = {});

// The same for second derivatives.
bool gradgradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
                   const GradcheckOptions& options = {});

// The tape behind `output`, in Graphviz's DOT language. Leaves among `named` show their names.
std::string tape_to_graphviz(const Tensor& output, const std::vector<Parameter>& named = {});

}  // namespace wick
