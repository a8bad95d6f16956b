// Optimizers, which update parameters from their gradients so as to reduce the loss.
//
//   optim::Adam adam(net.parameters(), {.lr = 1e-3});
//   adam.zero_grad();
//   loss.backward();
//   adam.step();
//
// The base class does the bookkeeping: which parameters have a gradient, their step counts, and
// their state, such as momentum. State follows its parameter to another device or dtype, and is
// saved under the parameter's name. A subclass supplies only the arithmetic.
//
// Read next: optim/optimizer.cpp, for what every step does.
#pragma once

#include <array>
#include <set>
#include <span>
#include <wick/state_dict.hpp>

namespace wick::detail {

class RecordedUpdate;

// An optimizer's records of one parameter, and of one group. They are not nested in Optimizer,
// where they would hide a subclass's use of the same names.
struct OptimizerEntry {
  bool takes_part() const;  // whether it has a gradient and is not frozen, so a step updates it

  Parameter parameter;
  // Mutable, since even a const method corrects these if it finds that steps were skipped.
  mutable int64_t steps = 0;
  mutable std::vector<Tensor> state{};  // made at the first step
  // For detecting that a module has replaced the parameter: see `require_in_use` in optimizer.cpp.
  std::shared_ptr<void> claim{};
  mutable std::vector<uint64_t> computed_ids{};  // non-leaf replacements seen at the last step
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

  // Updates every parameter that has a gradient and is not frozen. If the backward pass turns out
  // to have failed, or there is no memory for the state, then no parameter changes, and the step
  // is not counted.
  void step();

  std::vector<Parameter> parameters() const;  // of all groups

  // A parameter group shares its options, such as the learning rate. The constructor makes group 0,
  // which is usually the only one, and each add_param_group makes another. A group is saved under
  // the alphabetically first of its parameters' names.
  size_t group_count() const { return groups_.size(); }
  std::string group_name(size_t group) const;
  // A group's learning rate.
  double lr(size_t group = 0) const;
  double initial_lr(size_t group);  // the rate when a schedule first called this
  void set_lr(double lr);           // of every group, or of one
  void set_lr(double lr, size_t group);

  // Each parameter's state and step count, and each group's rate. Other options are not saved.
  // `check_state_dict` throws if `state` does not fit, and changes nothing.
  virtual StateDict state_dict() const;
  virtual void check_state_dict(const StateDict& state) const;
  virtual void load_state_dict(const StateDict& state);

 protected:
  // Throws if a module has replaced or added a parameter, and no optimizer trains the new one.
  // Every step makes this check.
  void require_parameters_in_use() const;
  // Under a DataParallel, throws unless the ranks agree on the rates, the gradients and `also`.
  void require_same_step(const std::string& also = "") const;

  // Adds a group. Each parameter gets a state tensor of zeros, at least float32, for each of
  // `state_names`. A parameter that is listed twice in the group counts once.
  void add_group(const Parameters& parameters, double lr, std::vector<std::string> state_names);

  // Updates some parameters of one group, which are all at step number `step`, counted from 1. For
  // each parameter, `tensors` holds the parameter, then its state, then its gradient.
  virtual void update(size_t group, int64_t step, std::span<const Tensor> tensors) = 0;

 private:
  friend class Schedule;
  friend class detail::RecordedUpdate;

  const detail::OptimizerGroup& group_at(size_t group) const;

  std::vector<detail::OptimizerGroup> groups_;
  std::set<const TensorImpl*> tensors_;  // of all groups, to refuse a duplicate parameter
  std::set<std::string> names_;          // of all groups, to refuse a duplicate name
};

// With momentum, a parameter p moves by a velocity b, an exponentially decaying sum of its
// gradients g:  b = momentum b + (1 - dampening) g.  Weight decay pulls p towards 0 by adding
// weight_decay * p to g, here and in the other optimizers.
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

// The betas are the decay rates of the moving averages m and v. AMSGrad uses the largest v so far
// in place of v.
struct AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool decoupled_weight_decay = false;  // which makes it AdamW
};

// p -= lr m / (sqrt(v) + eps), where m and v are exponential moving averages of g and g^2. So a
// step is about lr in size, whatever the scale of the gradient.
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

// `alpha` is the decay rate of the moving average.
struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
};

// p -= lr g / (sqrt(v) + eps), where v is an exponential moving average of g^2.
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

// `rho` is the decay rate of the moving averages.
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
// Returns the norm before clipping. The host reads no value, so it does not wait for the device.
Tensor clip_grad_norm_(const Parameters& parameters, double max_norm);

// Clamps each element of the gradients to ±limit.
void clip_grad_value_(const Parameters& parameters, double limit);

}  // namespace wick::optim
