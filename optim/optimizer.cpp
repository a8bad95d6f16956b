// What every optimizer shares: groups, step counts, and state that is saved by name.
//
// If state were matched to parameters by position, it would load silently into a model whose layers
// had been reordered. So state is saved by name: Adam's moving average for "0.weight" is
// "0.weight.exp_avg". Each parameter also has its own step count, since it may have been frozen
// while others were trained.
//
// Read next: updates.cpp, for the arithmetic.
#include <algorithm>
#include <set>
#include <unordered_set>
#include <wick/optim.hpp>

#include "all_or_nothing.hpp"
#include "pointwise.hpp"
#include "same_gradients.hpp"

bool wick::detail::OptimizerEntry::takes_part() const {
  return parameter.impl().grad.defined() && parameter.requires_grad();
}

namespace wick::optim {

namespace {

using Entry = detail::OptimizerEntry;
using Group = detail::OptimizerGroup;

void check_rate(double lr) {
  if (!(lr >= 0 && std::isfinite(lr))) fail<ValueError>("the learning rate cannot be {}.", lr);
}

// In 16 bits, a squared gradient would underflow and a small change to an average would be lost.
TensorOptions state_options(const Tensor& parameter) {
  return {.dtype = compute_type(parameter.dtype()), .device = parameter.device()};
}

// Creates the state at the first step. If the parameter has since changed device or dtype, the
// state is converted to match.
void prepare_state(Entry& entry, size_t count) {
  const TensorOptions options = state_options(entry.parameter);
  while (entry.state.size() < count) entry.state.push_back(zeros(entry.parameter.shape(), options));
  for (Tensor& x : entry.state) {
    if (x.dtype() != options.dtype || x.device() != options.device)
      x = x.to(*options.device).to(*options.dtype);
  }
}

// Left in the count, a step that was skipped would upset Adam's bias correction. The state's count
// is preferred to the parameter's, since another optimizer may share the parameter. If no step is
// left, the next one starts from new state.
void forget_skipped_steps(const Entry& entry) {
  int64_t skipped = take_skipped_updates(view_of(entry.parameter));
  for (const Tensor& x : entry.state) skipped = take_skipped_updates(view_of(x));
  entry.steps = std::max<int64_t>(entry.steps - skipped, 0);
  if (entry.steps == 0) entry.state.clear();
}

// Declares all that the step reads and writes, so that the step runs whole or is skipped whole.
void all_or_nothing(std::span<const Group> groups) {
  AllOrNothing step(groups[0].entries.size() * (1 + groups[0].state_names.size()));
  for (const Group& group : groups) {
    for (const Entry& entry : group.entries) {
      if (!entry.takes_part()) continue;
      step.add_target(view_of(entry.parameter));
      for (const Tensor& x : entry.state) step.add_target(view_of(x));
      step.add_source(view_of(entry.parameter.impl().grad));
    }
  }
  step.finish();
}

// After `layer.weight = w`, the optimizer still has the old tensor, and w would never be trained.
// This throws in that case, unless another optimizer has w, or w is frozen, or w is recomputed from
// parameters at every step, as in weight normalization. A w that is added to the model is found
// likewise.
//
// The module may also be another model that only shared the parameter, such as a target network.
// The old tensor then still gets a gradient, and w gets none.
void require_in_use(const Entry& entry) {
  const Parameter& parameter = entry.parameter;
  const std::vector<uint64_t> computed_before = std::exchange(entry.computed_ids, {});
  for (const auto& watched : parameter.impl().module_slots) {
    const std::shared_ptr<const Tensor> now = watched.lock();
    if (!now || !now->defined() || !now->impl().claim.expired() || now->impl().frozen_leaf)
      continue;
    if (!now->requires_grad() && !parameter.requires_grad()) continue;
    if (entry.takes_part() && now->is_leaf() && !now->impl().grad.defined()) continue;
    if (!now->is_leaf()) {
      entry.computed_ids.push_back(now->impl().id);
      if (std::ranges::count(computed_before, now->impl().id) == 0) continue;
    }
    fail<ValueError>(
        "'{}' has been replaced in its module, or its model has gained a parameter. The new tensor "
        "is "
        "{}, and no optimizer has it, so it would not be trained. Make the optimizer after the "
        "change, "
        "or freeze the new tensor, or keep the old one and copy_ the new values into it under a "
        "NoGradGuard.",
        parameter.name, now->shape());
  }
}

}  // namespace

void Optimizer::add_group(const Parameters& parameters, double lr,
                          std::vector<std::string> state_names) {
  check_rate(lr);
  if (parameters.empty())
    fail<ValueError>(
        "an optimizer was given no parameters. Were the layers added to their module?");
  std::set<std::string> names;  // merged into names_ only once the whole group is accepted
  Group group{lr, std::move(state_names)};
  std::unordered_set<const TensorImpl*> seen;
  for (const Parameter& parameter : parameters) {
    detail::require_this_library(parameter);
    if (!seen.insert(&parameter.impl()).second) continue;
    // An unnamed tensor is named by its position.
    const std::string name =
        parameter.name.empty() ? std::to_string(names_.size() + names.size()) : parameter.name;
    if (tensors_.contains(&parameter.impl()))
      fail<ValueError>("parameter '{}' is in two groups.", name);
    if (names_.contains(name) || !names.insert(name).second) {
      fail<ValueError>(
          "two parameters are called '{}', so their saved state could be mixed up. Give each "
          "module's a prefix, as in net.parameters(\"encoder.\").",
          name);
    }
    if (!is_floating(parameter.dtype()) || !parameter.is_leaf()) {
      fail<ValueError>(
          "parameter '{}' is not a floating leaf, so it would never get a gradient. Call "
          "requires_grad_() last, after to() and any other op.",
          name);
    }
    if (layout_of(parameter).overlaps_itself()) {
      fail<ValueError>("several elements of parameter '{}' are one place in memory; clone() it.",
                       name);
    }
    group.entries.push_back({Parameter(parameter, name)});
  }
  for (Entry& entry : group.entries) {
    TensorImpl& impl = entry.parameter.impl();
    impl.claim = entry.claim = impl.claim.expired() ? std::make_shared<char>() : impl.claim.lock();
    impl.has_optimizer = true;
    // Forget the replacements and additions before now, unless no module holds the parameter.
    const auto holds_another = [&](const std::weak_ptr<const Tensor>& slot) {
      const std::shared_ptr<const Tensor> now = slot.lock();
      return !now || !now->defined() || !now->is_same(entry.parameter);
    };
    if (!std::ranges::all_of(impl.module_slots, holds_another))
      std::erase_if(impl.module_slots, holds_another);
  }
  tensors_.insert(seen.begin(), seen.end());
  names_.merge(names);
  groups_.push_back(std::move(group));
}

std::vector<Parameter> Optimizer::parameters() const {
  std::vector<Parameter> all;
  for (const Group& group : groups_) {
    for (const Entry& entry : group.entries) all.push_back(entry.parameter);
  }
  return all;
}

void Optimizer::zero_grad() const {
  for (const Group& group : groups_) {
    for (const Entry& entry : group.entries) entry.parameter.impl().grad = Tensor();
  }
}

void Optimizer::require_parameters_in_use() const {
  for (const Group& group : groups_) {
    for (const Entry& entry : group.entries) require_in_use(entry);
  }
}

// Only for data-parallel training, in several processes or *ranks* (docs/distributed.md). The
// ranks' weights stay equal only if all take the same step, with the same rates and gradients.
void Optimizer::require_same_step(const std::string& also) const {
  const auto* checks = SameGradientsGuard::current();
  if (checks == nullptr) return;
  std::string rates;
  std::string gradients;
  for (const Group& group : groups_) {
    rates += fmt::format(" {}", group.lr);
    for (const Entry& entry : group.entries) {
      const Tensor& gradient = entry.parameter.impl().grad;
      if (!entry.takes_part()) continue;
      if (!is_averaged(gradient)) checks->compare(entry.parameter);
      gradients += fmt::format("{} {};", entry.parameter.name, gradient.impl().clipping_hash);
    }
  }
  checks->agree(
      fmt::format("a step with lr{}{}, where the names and clipping of the gradients hash to {:x}",
                  rates, also, std::hash<std::string>()(gradients)));
}

// The core of a step is the second loop, which lists each parameter with its state and its
// gradient, and calls `update`. The code before it creates the state, and makes sure that a step
// which fails changes nothing.
void Optimizer::step() {
  const Op op("step");
  require_parameters_in_use();
  require_same_step();
  const NoGradGuard no_grad;
  for (Group& group : groups_) {
    for (Entry& entry : group.entries) {
      forget_skipped_steps(entry);
      if (entry.takes_part()) prepare_state(entry, group.state_names.size());
    }
  }
  if (!groups_.empty()) all_or_nothing(groups_);

  for (size_t g = 0; g < groups_.size(); ++g) {
    Group& group = groups_[g];
    // For a small model, one instruction for each parameter would cost more than the arithmetic. So
    // consecutive parameters with the same step count, usually all of them, share one `update`.
    detail::PooledVector<Tensor> batch;
    batch.reserve(group.entries.size() * (group.state_names.size() + 2));
    int64_t step = 0;
    for (Entry& entry : group.entries) {
      if (!entry.takes_part()) continue;
      if (entry.steps + 1 != step && !batch.empty()) {
        update(g, step, batch);
        batch.clear();
      }

      batch.push_back(entry.parameter);
      batch.insert(batch.end(), entry.state.begin(), entry.state.end());
      batch.push_back(entry.parameter.impl().grad);
      step = ++entry.steps;
    }
    if (!batch.empty()) update(g, step, batch);
  }

  // The parameters are this op's results, for a trace to show and the anomaly mode to check.
  if (!detail::modes.anomaly && detail::modes.trace == nullptr) return;
  for (const Parameter& parameter : parameters()) op.result(parameter);
}

const Group& Optimizer::group_at(size_t group) const {
  if (group >= groups_.size())
    fail<IndexError>("there is no group {} among {}.", group, groups_.size());
  return groups_[group];
}

std::string Optimizer::group_name(size_t group) const {
  const std::vector<Entry>& entries = group_at(group).entries;
  const auto by_name = [](const Entry& a, const Entry& b) {
    return a.parameter.name < b.parameter.name;
  };
  return std::min_element(entries.begin(), entries.end(), by_name)->parameter.name;
}

double Optimizer::lr(size_t group) const { return group_at(group).lr; }

double Optimizer::initial_lr(size_t group) {
  const double present = lr(group);
  std::optional<double>& initial = groups_[group].initial_lr;
  if (!initial) initial = present;
  return *initial;
}

void Optimizer::set_lr(double lr) {
  for (size_t g = 0; g < groups_.size(); ++g) set_lr(lr, g);
}

void Optimizer::set_lr(double lr, size_t group) {
  check_rate(lr);
  group_at(group);  // throws if there is none
  groups_[group].lr = lr;
  groups_[group].resume_lr.reset();
}

// State that does not exist yet is given as zeros, so the names are the same at any time.
StateDict Optimizer::state_dict() const {
  StateDict state;
  for (size_t g = 0; g < groups_.size(); ++g) {
    const Group& group = groups_[g];
    std::ranges::for_each(group.entries, forget_skipped_steps);
    state.set(group_name(g) + ".lr", full({}, group.lr, {DType::float64, Device::cpu()}));
    for (const Entry& entry : group.entries) {
      state.set(entry.parameter.name + ".step",
                full({}, entry.steps, {DType::int64, Device::cpu()}));
      for (size_t i = 0; i < group.state_names.size(); ++i) {
        state.set(entry.parameter.name + '.' + group.state_names[i],
                  i < entry.state.size()
                      ? entry.state[i]
                      : zeros({}, state_options(entry.parameter)).expand(entry.parameter.shape()));
      }
    }
  }
  return state;
}

void Optimizer::check_state_dict(const StateDict& state) const {
  state.require_same_layout(Optimizer::state_dict());
  for (size_t g = 0; g < groups_.size(); ++g)
    check_rate(state[group_name(g) + ".lr"].item<double>());
  for (const Parameter& parameter : parameters()) {
    const auto steps = state[parameter.name + ".step"].item<int64_t>();
    if (steps < 0 || steps > kMaxElements)
      fail<ValueError>("'{}' cannot have taken {} steps.", parameter.name, steps);
  }
}

void Optimizer::load_state_dict(const StateDict& state) {
  Optimizer::check_state_dict(state);
  const NoGradGuard no_grad;
  std::vector<Group> loaded = groups_;
  for (size_t g = 0; g < loaded.size(); ++g) {
    loaded[g].lr = state[group_name(g) + ".lr"].item<double>();
    loaded[g].resume_lr = loaded[g].lr;
    for (Entry& entry : loaded[g].entries) {
      entry.steps = state[entry.parameter.name + ".step"].item<int64_t>();
      entry.state.clear();
      if (entry.steps == 0) continue;
      for (const std::string& name : loaded[g].state_names) {
        entry.state.push_back(empty(entry.parameter.shape(), state_options(entry.parameter))
                                  .copy_(state[entry.parameter.name + '.' + name]));
      }
    }
  }
  groups_ = std::move(loaded);
}

}  // namespace wick::optim
