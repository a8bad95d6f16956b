// L-BFGS: an optimizer for a loss without noise, such as that of a whole small dataset.
//
// It evaluates the loss many times in a step, so `step` takes a closure that computes the loss:
//
//   optim::LBFGS lbfgs(net.parameters());
//   lbfgs.step([&] {
//     lbfgs.zero_grad();
//     Tensor loss = nn::mse_loss(net(x), y);
//     loss.backward();
//     return loss;
//   });
#pragma once

#include <deque>
#include <wick/optim.hpp>

namespace wick::optim {

// How the step length is chosen: as the learning rate, or by a line search, which goes on until the
// loss and its directional derivative have both shrunk enough. The search takes more evaluations,
// and is much safer.
enum class LineSearch : std::uint8_t { none, strong_wolfe };

// When a step ends, and how many past iterations shape the search direction.
struct LBFGSOptions {
  double lr = 1;
  int64_t max_iter = 20;              // in one step
  std::optional<int64_t> max_eval{};  // no iteration starts after so many losses; 1.25 max_iter
  double tolerance_grad = 1e-7;       // a step ends once no element of the gradient is larger
  double tolerance_change = 1e-9;     // or once the loss or the parameters change by less
  int64_t history_size = 100;         // it keeps twice this many copies of the parameters
  LineSearch line_search_fn = LineSearch::none;
};

// It has one parameter group, on one device. It branches on values that it reads, so in a
// data-parallel job the closure must return the same loss on every rank.
class LBFGS : public Optimizer {
 public:
  explicit LBFGS(const Parameters& parameters, const LBFGSOptions& options = {});

  // Returns the loss from before the step. If the closure throws, the parameters go back to the
  // last point at which it succeeded.
  Tensor step(const std::function<Tensor()>& closure);

  StateDict state_dict() const override;  // with the history
  void check_state_dict(const StateDict& state) const override;
  void load_state_dict(const StateDict& state) override;

 private:
  // A move s of the parameters, and the change y of the gradient that it caused.
  struct Pair {
    Tensor s;
    Tensor y;
    Tensor curvature;  // s . y
  };

  void update(size_t group, int64_t step, std::span<const Tensor> tensors) override;
  void remember(const Tensor& s, const Tensor& y);
  Tensor direction(const Tensor& gradient) const;

  LBFGSOptions options_;
  std::deque<Pair> history_;  // the oldest first
  Tensor last_move_;          // undefined before the first move
  Tensor last_gradient_;      // the gradient where that move began
};

}  // namespace wick::optim
