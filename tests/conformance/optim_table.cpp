// How each optimizer's and schedule's arguments become a run of Wick's.
#include "table.hpp"

namespace wick::conformance {

namespace {

template <class Optimizer, class Options>
Tensors optimize(Args& a, const Options& options) {
  Tensors parameters = a.tensors("params");
  for (const Tensor& parameter : parameters) parameter.requires_grad_();
  Optimizer optimizer(parameters, options);
  for (const Tensors& gradients : a.tensor_lists("grads")) {
    for (size_t i = 0; i < parameters.size(); ++i) parameters[i].set_grad(gradients.at(i));
    optimizer.step();
  }
  return parameters;
}

template <class Schedule, class Options>
Tensor rates(const Args& a, const Options& options) {
  optim::SGD optimizer({zeros({1})}, {.lr = a.number("lr")});
  Schedule schedule(optimizer, options);
  std::vector<double> seen = {optimizer.lr()};
  for (int64_t step = 0; step < a.integer("steps"); ++step) {
    schedule.step();
    seen.push_back(optimizer.lr());
  }
  return from_vector(seen);
}

std::array<double, 2> betas(const Args& a) {
  return {a.numbers("betas").at(0), a.numbers("betas").at(1)};
}

}  // namespace

Table optim_table() {
  using namespace optim;
  Table table;
  table["sgd"] = [](Args& a) {
    return optimize<SGD>(a, SGDOptions{a.number("lr"), a.number("momentum"), a.number("dampening"),
                                       a.number("weight_decay"), a.flag("nesterov")});
  };
  table["adam"] = [](Args& a) {
    return optimize<Adam>(a, AdamOptions{a.number("lr"), betas(a), a.number("eps"),
                                         a.number("weight_decay"), a.flag("amsgrad")});
  };
  table["adamw"] = [](Args& a) {
    return optimize<AdamW>(
        a, AdamWOptions{a.number("lr"), betas(a), a.number("eps"), a.number("weight_decay")});
  };
  table["rmsprop"] = [](Args& a) {
    return optimize<RMSprop>(a, RMSpropOptions{a.number("lr"), a.number("alpha"), a.number("eps")});
  };
  table["adagrad"] = [](Args& a) {
    return optimize<Adagrad>(
        a, AdagradOptions{a.number("lr"), a.number("lr_decay"), a.number("weight_decay"),
                          a.number("initial_accumulator_value"), a.number("eps")});
  };
  table["adadelta"] = [](Args& a) {
    return optimize<Adadelta>(a, AdadeltaOptions{a.number("lr"), a.number("rho"), a.number("eps"),
                                                 a.number("weight_decay")});
  };
  table["exponential_lr"] = [](Args& a) {
    return rates<ExponentialLR>(a, ExponentialLROptions{a.number("gamma")});
  };
  table["one_cycle_lr"] = [](Args& a) {
    const auto strategy =
        a.text("anneal_strategy") == "cos" ? AnnealStrategy::cos : AnnealStrategy::linear;
    return rates<OneCycleLR>(
        a, OneCycleLROptions{a.number("max_lr"), a.integer("total_steps"), a.number("pct_start"),
                             strategy, a.number("div_factor"), a.number("final_div_factor")});
  };
  table["clip_grad_norm"] = [](Args& a) {
    std::vector<Parameter> parameters;
    for (const Tensor& gradient : a.tensors("grads"))
      parameters.emplace_back(zeros_like(gradient)).set_grad(gradient);
    Tensors results = {clip_grad_norm_(parameters, a.number("max_norm"))};
    for (const Tensor& parameter : parameters) results.push_back(parameter.grad());
    return results;
  };
  table["step_lr"] = [](Args& a) {
    return rates<StepLR>(a, StepLROptions{a.integer("step_size"), a.number("gamma")});
  };
  table["cosine_annealing_lr"] = [](Args& a) {
    return rates<CosineAnnealingLR>(
        a, CosineAnnealingLROptions{a.integer("T_max"), a.number("eta_min")});
  };
  table["linear_lr"] = [](Args& a) {
    return rates<LinearLR>(a, LinearLROptions{a.number("start_factor"), a.number("end_factor"),
                                              a.integer("total_iters")});
  };
  return table;
}

}  // namespace wick::conformance
