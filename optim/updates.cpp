// The arithmetic of SGD, Adam and their kin.
//
// Each update is one formula of the parameter p, its state and its gradient g, which returns their
// new values. In ordinary ops Adam would cross memory a dozen times for each parameter. As a
// formula it crosses once. Whatever changes from step to step, such as the rate, is one more
// argument, so that the same formula serves every step.
//
// Read an `Expr` as one element of a tensor. core/program.hpp explains how that works.
//
// Read next: examples/xor.cpp, a whole program that trains.
#include <cmath>
#include <wick/optim.hpp>

#include "check.hpp"
#include "recorded_update.hpp"

namespace wick::optim {

namespace {

void require_within(const char* name, double value, double below = INFINITY) {
  if (!(value >= 0 && value < below))
    fail<ValueError>("{} must be in [0, {}), not {}.", name, below, value);
}

// Calls function(std::true_type()) or function(std::false_type()). A formula can then test the
// flag with `if constexpr`, and each case gets a program with only the steps that it needs.
template <class Function>
void with_flag(bool flag, const Function& function) {
  flag ? function(std::true_type()) : function(std::false_type());
}

// Weight decay adds (decay / 2) p^2 to the loss, and so decay * p to the gradient.
template <class Decays>
Expr with_decay(Expr g, Expr p, Expr decay) {
  return Decays::value ? g + decay * p : g;
}

}  // namespace

void SGD::add_param_group(const Parameters& parameters, const SGDOptions& options) {
  require_within("momentum", options.momentum);
  require_within("weight_decay", options.weight_decay);
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail<ValueError>("Nesterov's method needs momentum and no dampening.");
  }
  add_group(parameters, options.lr,
            options.momentum == 0 ? std::vector<std::string>()
                                  : std::vector<std::string>{"momentum_buffer"});
  options_.push_back(options);
}

// p -= lr g. With momentum the step is a velocity b, a fading sum of the gradients so far.
// The option `nesterov` looks one step ahead, and moves by what b would be if g came once more.
void SGD::update(size_t group, int64_t step, std::span<const Tensor> tensors) {
  const SGDOptions& o = options_[group];
  with_flag(o.weight_decay != 0, [&]<class Decays>(Decays) {
    if (o.momentum == 0) {
      const auto formula = [](Expr p, Expr g, Expr rate, Expr decay) {
        return p - rate * with_decay<Decays>(g, p, decay);
      };
      return detail::emit_update(Program::cached<4>(formula), tensors,
                                 std::array<Scalar, 2>{lr(group), o.weight_decay});
    }
    with_flag(o.nesterov, [&]<class Nesterov>(Nesterov) {
      const auto formula = [](Expr p, Expr b, Expr g, Expr rate, Expr decay, Expr momentum,
                              Expr intake) {
        g = with_decay<Decays>(g, p, decay);
        b = momentum * b + intake * g;
        return std::array{p - rate * (Nesterov::value ? g + momentum * b : b), b};
      };
      const double intake = step == 1 ? 1 : 1 - o.dampening;
      detail::emit_update(Program::cached<7>(formula), tensors,
                          std::array<Scalar, 4>{lr(group), o.weight_decay, o.momentum, intake});
    });
  });
}

void Adam::add_param_group(const Parameters& parameters, const AdamOptions& options) {
  for (const double beta : options.betas) require_within("each of betas", beta, 1);
  require_within("eps", options.eps);
  require_within("weight_decay", options.weight_decay);
  std::vector<std::string> state = {"exp_avg", "exp_avg_sq"};
  if (options.amsgrad) state.emplace_back("max_exp_avg_sq");
  add_group(parameters, options.lr, std::move(state));
  options_.push_back(options);
}

// m and v are running means of g and g^2, and the step is lr m / sqrt(v): about lr in size,
// whatever the scale of the gradient. Each step keeps the shares beta1 of m and beta2 of v, and a
// tiny eps prevents a division by 0. Both means start at 0, so after t steps they are too small by
// the factors c1 = 1 - beta1^t and c2 = 1 - beta2^t. Correcting for that,
//
//   lr (m / c1) / (sqrt(v / c2) + eps)  =  (lr sqrt(c2) / c1) m / (sqrt(v) + eps sqrt(c2))
//
// and on the right, everything with a c in it is one number, worked out once for all the elements.
// The option `amsgrad` divides by the largest v so far, so that a quiet spell cannot enlarge the
// step.
void Adam::update(size_t group, int64_t step, std::span<const Tensor> tensors) {
  const AdamOptions& o = options_[group];
  const auto [beta1, beta2] = o.betas;
  const double c1 = 1 - std::pow(beta1, static_cast<double>(step));
  const double root_c2 = std::sqrt(1 - std::pow(beta2, static_cast<double>(step)));
  const bool decoupled = o.decoupled_weight_decay && o.weight_decay != 0;
  const std::array<Scalar, 6> scalars = {
      lr(group) * root_c2 / c1,
      o.eps * root_c2,
      1 - beta1,
      beta2,
      1 - beta2,
      decoupled ? 1 - lr(group) * o.weight_decay : o.weight_decay};

  with_flag(o.weight_decay != 0 && !decoupled, [&]<class Decays>(Decays) {
    with_flag(decoupled, [&]<class Shrinks>(Shrinks) {
      static constexpr auto adam = [](Expr p, Expr m, Expr v, std::optional<Expr> largest, Expr g,
                                      Expr rate, Expr eps, Expr intake1, Expr keep2, Expr intake2,
                                      Expr decay) {
        g = with_decay<Decays>(g, p, decay);
        m = m + intake1 * (g - m);
        v = keep2 * v + intake2 * g * g;
        const Expr scale = largest ? maximum(*largest, v) : v;
        std::vector results = {(Shrinks::value ? decay * p : p) - rate * m / (scale.sqrt() + eps),
                               m, v};
        if (largest) results.push_back(scale);
        return results;
      };
      const auto plain = [](Expr p, Expr m, Expr v, auto... rest) {
        return adam(p, m, v, {}, rest...);
      };
      detail::emit_update(o.amsgrad ? Program::cached<11>(adam) : Program::cached<10>(plain),
                          tensors, scalars);
    });
  });
}

void RMSprop::add_param_group(const Parameters& parameters, const RMSpropOptions& options) {
  require_within("alpha", options.alpha);
  require_within("eps", options.eps);
  require_within("weight_decay", options.weight_decay);
  add_group(parameters, options.lr, {"square_avg"});
  options_.push_back(options);
}

// Adam without m or the correction: p -= lr g / (sqrt(v) + eps).
void RMSprop::update(size_t group, int64_t /*step*/, std::span<const Tensor> tensors) {
  const RMSpropOptions& o = options_[group];
  with_flag(o.weight_decay != 0, [&]<class Decays>(Decays) {
    const auto formula = [](Expr p, Expr v, Expr g, Expr rate, Expr eps, Expr keep, Expr intake,
                            Expr decay) {
      g = with_decay<Decays>(g, p, decay);
      v = keep * v + intake * g * g;
      return std::array{p - rate * g / (v.sqrt() + eps), v};
    };
    detail::emit_update(
        Program::cached<8>(formula), tensors,
        std::array<Scalar, 5>{lr(group), o.eps, o.alpha, 1 - o.alpha, o.weight_decay});
  });
}

void Adagrad::add_param_group(const Parameters& parameters, const AdagradOptions& options) {
  require_within("lr_decay", options.lr_decay);
  require_within("weight_decay", options.weight_decay);
  require_within("initial_accumulator_value", options.initial_accumulator_value);
  require_within("eps", options.eps);
  add_group(parameters, options.lr, {"sum"});
  options_.push_back(options);
}

// RMSprop with a sum of g^2 in place of its running mean, so the steps only ever shrink. An element
// whose gradient is rarely anything but 0 keeps large ones. State starts at 0, so the first step
// adds the sum's initial value.
void Adagrad::update(size_t group, int64_t step, std::span<const Tensor> tensors) {
  const AdagradOptions& o = options_[group];
  const std::array<Scalar, 4> scalars = {
      lr(group) / (1 + static_cast<double>(step - 1) * o.lr_decay), o.eps,
      step == 1 ? o.initial_accumulator_value : 0, o.weight_decay};
  with_flag(o.weight_decay != 0, [&]<class Decays>(Decays) {
    const auto formula = [](Expr p, Expr sum, Expr g, Expr rate, Expr eps, Expr initial,
                            Expr decay) {
      g = with_decay<Decays>(g, p, decay);
      sum = sum + initial + g * g;
      return std::array{p - rate * g / (sum.sqrt() + eps), sum};
    };
    detail::emit_update(Program::cached<7>(formula), tensors, scalars);
  });
}

void Adadelta::add_param_group(const Parameters& parameters, const AdadeltaOptions& options) {
  if (!(options.rho >= 0 && options.rho <= 1))
    fail<ValueError>("rho must be from 0 to 1, not {}.", options.rho);
  require_within("eps", options.eps);
  require_within("weight_decay", options.weight_decay);
  add_group(parameters, options.lr, {"square_avg", "acc_delta"});
  options_.push_back(options);
}

// v is a running mean of g^2, and u one of the squared steps. The step g sqrt(u / v) then has the
// parameter's own units, which is why the rate can stay at 1. eps gets the first step off 0.
void Adadelta::update(size_t group, int64_t /*step*/, std::span<const Tensor> tensors) {
  const AdadeltaOptions& o = options_[group];
  with_flag(o.weight_decay != 0, [&]<class Decays>(Decays) {
    const auto formula = [](Expr p, Expr v, Expr u, Expr g, Expr rate, Expr eps, Expr keep,
                            Expr intake, Expr decay) {
      g = with_decay<Decays>(g, p, decay);
      v = keep * v + intake * g * g;
      const Expr delta = ((u + eps) / (v + eps)).sqrt() * g;
      return std::array{p - rate * delta, v, keep * u + intake * delta * delta};
    };
    detail::emit_update(Program::cached<9>(formula), tensors,
                        std::array<Scalar, 5>{lr(group), o.eps, o.rho, 1 - o.rho, o.weight_decay});
  });
}

}  // namespace wick::optim
