// Exercise 7: an optimizer. Read "Add an optimizer" in docs/extending.md.
//
// Lion moves every weight by the same distance, the learning rate, and chooses only the direction.
// For each parameter p it keeps a running mean m of the gradients g, which starts at 0:
//
//   p = p - rate * sign(0.9 m + 0.1 g)
//   m = 0.99 m + 0.01 g
//
// The class below is plain gradient descent. Make it Lion, with its state called "mean". Tensors
// have sign(). Mind that `m = ...` only points a handle at another tensor: to change the elements
// that the optimizer keeps, write in place, with `*=`, `+=`, `-=` or copy_().
#include <wick/creation.hpp>
#include <wick/ops.hpp>
#include <wick/optim.hpp>

#include "check.hpp"

using namespace wick;

// ---- Your code ----
class Lion : public optim::Optimizer {
 public:
  Lion(const std::vector<Parameter>& parameters, double rate) { add_group(parameters, rate, {}); }

 private:
  void update(size_t group, int64_t /*step*/, std::span<const Tensor> tensors) override {
    for (size_t i = 0; i < tensors.size(); i += 2) tensors[i] -= lr(group) * tensors[i + 1];
  }
};
// ---- End of your code ----

int main() {
  const Tensor p = zeros({2}).requires_grad_();
  const Tensor q = zeros({1}).requires_grad_();
  Lion lion({{p, "p"}, {q, "q"}}, 0.5);
  const auto step_with = [&](const Tensor& dp, const Tensor& dq) {
    p.set_grad(dp);
    q.set_grad(dq);
    lion.step();
  };

  step_with(tensor({100.0, -3.0}), tensor({0.001}));
  check::expect("p after one step", p, {-0.5, 0.5});
  check::expect("q after one step", q, {-0.5});

  // The mean of p[0]'s gradients is now 1, which just outweighs a gradient of -8.5.
  step_with(tensor({-8.5, 2.0}), tensor({-1.0}));
  check::expect("p after two steps", p, {-1, 0});
  const StateDict state = lion.state_dict();
  check::expect("p's mean", state.contains("p.mean") ? state["p.mean"] : Tensor(),
                {0.905, -0.0097});

  lion.set_lr(0.1);  // as a schedule would
  step_with(tensor({1.0, 1.0}), tensor({1.0}));
  check::expect("p after a smaller step", p, {-1.1, -0.1});
  return check::verdict();
}
