// The arithmetic of SGD, Adam and related optimizers.
//
// Each update is one formula of the parameter p, its state and its gradient g, and returns the new
// p and state. In ordinary ops, Adam would make a dozen passes over memory for each parameter. As a
// formula it makes one. Anything that changes from step to step, such as the learning rate, is an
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

// Plain SGD is p -= lr g. With momentum, the step is a velocity b, an exponentially decaying sum of
// the gradients so far:
//
//   b = momentum b + (1 - dampening) g        p -= lr b
//
// At the first step, b = g. Nesterov momentum looks one step ahead: it moves by g + momentum b,
// which is what b would become if the same g came again.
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
                              Expr gain) {
        g = with_decay<Decays>(g, p, decay);
        b = momentum * b + gain * g;
        return std::array{p - rate * (Nesterov::value ? g + momentum * b : b), b};
      };
      const double gain = step == 1 ? 1 : 1 - o.dampening;
      detail::emit_update(Program::cached<7>(formula), tensors,
                          std::array<Scalar, 4>{lr(group), o.weight_decay, o.momentum, gain});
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

// m and v are exponential moving averages of g and g^2, the first and second moments:
//
//   m = beta1 m + (1 - beta1) g        v = beta2 v + (1 - beta2) g^2
//
// The step is lr m / sqrt(v): about lr in size, whatever the scale of the gradient. A tiny eps
// prevents a division by 0. Both averages start at 0, so after t steps they are too small by the
// factors c1 = 1 - beta1^t and c2 = 1 - beta2^t. With that *bias correction*, the step is
//
//   lr (m / c1) / (sqrt(v / c2) + eps)  =  (lr sqrt(c2) / c1) m / (sqrt(v) + eps sqrt(c2))
//
// On the right, the corrections are folded into two scalars, computed once for all the elements.
// AMSGrad uses the largest v so far, so that a run of small gradients cannot enlarge the step.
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
                                      Expr rate, Expr eps, Expr gain1, Expr keep2, Expr gain2,
                                      Expr decay) {
        g = with_decay<Decays>(g, p, decay);
        m = m + gain1 * (g - m);
        v = keep2 * v + gain2 * g * g;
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

// Adam without m or the bias correction: p -= lr g / (sqrt(v) + eps).
void RMSprop::update(size_t group, int64_t /*step*/, std::span<const Tensor> tensors) {
  const RMSpropOptions& o = options_[group];
  with_flag(o.weight_decay != 0, [&]<class Decays>(Decays) {
    const auto formula = [](Expr p, Expr v, Expr g, Expr rate, Expr eps, Expr keep, Expr gain,
                            Expr decay) {
      g = with_decay<Decays>(g, p, decay);
      v = keep * v + gain * g * g;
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

// RMSprop with a sum of g^2 in place of the moving average, so the effective learning rate only
// shrinks. An element whose gradient is usually 0 keeps a large rate. State starts at 0, so the
// first step adds the sum's initial value.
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

// v and u are moving averages of g^2 and of the squared steps. The step g sqrt(u / v) then has the
// units of the parameter, which is why the learning rate can stay at 1. u starts at 0, so without
// eps every step would be 0.
void Adadelta::update(size_t group, int64_t /*step*/, std::span<const Tensor> tensors) {
  const AdadeltaOptions& o = options_[group];
  with_flag(o.weight_decay != 0, [&]<class Decays>(Decays) {
    const auto formula = [](Expr p, Expr v, Expr u, Expr g, Expr rate, Expr eps, Expr keep,
                            Expr gain, Expr decay) {
      g = with_decay<Decays>(g, p, decay);
      v = keep * v + gain * g * g;
      const Expr delta = ((u + eps) / (v + eps)).sqrt() * g;
      return std::array{p - rate * delta, v, keep * u + gain * delta * delta};
    };
    detail::emit_update(Program::cached<9>(formula), tensors,
                        std::array<Scalar, 5>{lr(group), o.eps, o.rho, 1 - o.rho, o.weight_decay});
  });
}

}  // namespace wick::optim
