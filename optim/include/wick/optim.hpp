// Optimizers: rules that move parameters against their gradients.
//
//   optim::Adam adam(net.parameters(), {.lr = 1e-3});
//   adam.zero_grad();
//   loss.backward();
//   adam.step();
//
// The base class does the bookkeeping: which parameters have a gradient, their step counts, and
// their state, which follows a parameter to another device or dtype and is saved under its name.
// A subclass gives only the arithmetic.
//
// Read next: optim/optimizer.cpp, for what every step does.
#pragma once

#include <array>
#include <set>
#include <span>
#include <wick/state_dict.hpp>

namespace wick::detail {

class RecordedUpdate;

// These are not members of Optimizer, where they would hide a subclass's use of the same names.
struct OptimizerEntry {
  bool takes_part() const;  // in the next step: it has a gradient, and is not frozen

  Parameter parameter;
  // Mutable, since even to look at these may bring to light that the last steps were skipped.
  mutable int64_t steps = 0;
  mutable std::vector<Tensor> state{};  // made at the first step
  bool state_is_copy = false;           // it has been loaded, or moved to another device or dtype
  // For noticing that a module has put another tensor in the parameter's place.
  std::shared_ptr<void> claim{};
  mutable std::vector<uint64_t> computed_ids{};  // of those with a history, at the last step
};

struct OptimizerGroup {
  double lr;
  std::vector<std::string> state_names;
  std::vector<OptimizerEntry> entries{};
  std::optional<double> initial_lr{};
  std::optional<double> resume_lr{};  // as loaded, until set_lr; see Schedule::load_state_dict
};

}  // namespace wick::detail

namespace wick::optim {

// The base of every optimizer. A subclass calls `add_group`, and overrides `update`.
class Optimizer {
 public:
  Optimizer() = default;
  Optimizer(const Optimizer&) = delete;  // two copies would share some state and not the rest
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&&) = default;
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  void zero_grad() const;  // makes each grad() undefined

  // Leaves alone the parameters that are frozen or have no gradient. If the backward pass turns out
  // to have failed, or there is no memory for the state, no parameter moves and the step does not
  // count.
  void step();

  std::vector<Parameter> parameters() const;  // of all groups

  // A group is some parameters that share their options, such as the rate. The constructor makes
  // group 0, which is usually the only one, and each add_param_group another.
  // A group is saved under the first of its parameters' names, in order of the alphabet.
  size_t group_count() const { return groups_.size(); }
  std::string group_name(size_t group) const;
  // A group's learning rate.
  double lr(size_t group = 0) const;
  double initial_lr(size_t group);  // what the rate was when this was first called, by a schedule
  void set_lr(double lr);           // of every group, or of one
  void set_lr(double lr, size_t group);

  // Each parameter's state and step count, and each group's rate. Other options are not saved.
  // `check_state_dict` throws if `state` does not fit, and changes nothing.
  virtual StateDict state_dict() const;
  virtual void check_state_dict(const StateDict& state) const;
  virtual void load_state_dict(const StateDict& state);

 protected:
  // Throws if a module has put an untrained tensor in the place of a parameter. `step` calls it.
  void require_parameters_in_use() const;
  // Under a DataParallel, throws unless the ranks agree on the rates, the gradients and `also`.
  void require_same_step(const std::string& also = "") const;

  // Each parameter gets a tensor of zeros, at least float32, for each of `state_names`.
  // One that is listed twice in a group counts once.
  void add_group(const Parameters& parameters, double lr, std::vector<std::string> state_names);

  // Updates parameters of one group that are all taking their step number `step`, counted from 1.
  // For each, `tensors` has the parameter, then its state, then its gradient.
  virtual void update(size_t group, int64_t step, std::span<const Tensor> tensors) = 0;

 private:
  friend class Schedule;
  friend class detail::RecordedUpdate;

  const detail::OptimizerGroup& group_at(size_t group) const;

  std::vector<detail::OptimizerGroup> groups_;
  std::set<const TensorImpl*> tensors_;  // of all groups, to refuse one that is given again
  std::set<std::string> names_;          //
};

// With momentum, a parameter p moves by a velocity, which is a fading sum of its gradients g:
// b = momentum b + (1 - dampening) g. Weight decay pulls p towards 0, by adding that multiple of p
// to g, here and in the other optimizers.
struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

// Stochastic gradient descent: p -= lr g, for a parameter p with the gradient g.
class SGD : public Optimizer {
 public:
  explicit SGD(const Parameters& parameters, const SGDOptions& options = {}) {
    add_param_group(parameters, options);
  }
  // More parameters, with options of their own.
  void add_param_group(const Parameters& parameters, const SGDOptions& options);

 private:
  void update(size_t group, int64_t step, std::span<const Tensor> tensors) override;
  std::vector<SGDOptions> options_;
};

// The betas are how much each running mean keeps at a step. AMSGrad divides by the largest v so
// far.
struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool decoupled_weight_decay = false;  // which makes it AdamW
};

// p -= lr m / (sqrt(v) + eps), where m and v are running means of g and g^2. So a step is about lr
// in size, whatever the scale of the gradient.
class Adam : public Optimizer {
 public:
  explicit Adam(const Parameters& parameters, const AdamOptions& options = {}) {
    add_param_group(parameters, options);
  }
  // More parameters, with options of their own.
  void add_param_group(const Parameters& parameters, const AdamOptions& options);

 private:
  void update(size_t group, int64_t step, std::span<const Tensor> tensors) override;
  std::vector<AdamOptions> options_;
};

// As AdamOptions, but each step also multiplies p by 1 - lr weight_decay.
struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
};

// Adam whose weight decay shrinks the parameter directly, rather than by way of the gradient.
class AdamW : public Adam {
 public:
  explicit AdamW(const Parameters& parameters, const AdamWOptions& options = {})
      : Adam(parameters, decoupled(options)) {}
  // More parameters, with options of their own.
  void add_param_group(const Parameters& parameters, const AdamWOptions& options) {
    Adam::add_param_group(parameters, decoupled(options));
  }

 private:
  static AdamOptions decoupled(const AdamWOptions& o) {
    return {o.lr, o.betas, o.eps, o.weight_decay, o.amsgrad, true};
  }
};

// `alpha` is how much the running mean keeps at a step.
struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
};

// p -= lr g / (sqrt(v) + eps), where v is a running mean of g^2.
class RMSprop : public Optimizer {
 public:
  explicit RMSprop(const Parameters& parameters, const RMSpropOptions& options = {}) {
    add_param_group(parameters, options);
  }
  // More parameters, with options of their own.
  void add_param_group(const Parameters& parameters, const RMSpropOptions& options);

 private:
  void update(size_t group, int64_t step, std::span<const Tensor> tensors) override;
  std::vector<RMSpropOptions> options_;
};

// At step t, the rate is lr / (1 + (t - 1) lr_decay).
struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

// Divides each step by the root of the sum of all the squared gradients so far.
class Adagrad : public Optimizer {
 public:
  explicit Adagrad(const Parameters& parameters, const AdagradOptions& options = {}) {
    add_param_group(parameters, options);
  }
  // More parameters, with options of their own.
  void add_param_group(const Parameters& parameters, const AdagradOptions& options);

 private:
  void update(size_t group, int64_t step, std::span<const Tensor> tensors) override;
  std::vector<AdagradOptions> options_;
};

// `rho` is how much the running means keep at a step.
struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
};

// RMSprop whose steps are scaled by the size of the recent steps.
class Adadelta : public Optimizer {
 public:
  explicit Adadelta(const Parameters& parameters, const AdadeltaOptions& options = {}) {
    add_param_group(parameters, options);
  }
  // More parameters, with options of their own.
  void add_param_group(const Parameters& parameters, const AdadeltaOptions& options);

 private:
  void update(size_t group, int64_t step, std::span<const Tensor> tensors) override;
  std::vector<AdadeltaOptions> options_;
};

// Scales the gradients down, if need be, so that together their 2-norm is at most `max_norm`.
// Returns the norm they had. Nothing is read, so the host does not wait for the device.
Tensor clip_grad_norm_(const Parameters& parameters, double max_norm);

// Clamps each element of the gradients to ±limit.
void clip_grad_value_(const Parameters& parameters, double limit);

}  // namespace wick::optim
