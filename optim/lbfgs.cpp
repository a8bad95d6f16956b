// L-BFGS: Newton's method without the Hessian (Nocedal and Wright, "Numerical Optimization", 7.2).
//
// Newton's step is -H^-1 g, for the gradient g and the Hessian H. H is too large to form, but every
// move gives information about it: if a move s changed the gradient by y, then H s ≈ y. L-BFGS
// keeps the last few such pairs, and multiplies g by an estimate of H^-1 that agrees with them,
// using only dot products. All the parameters are treated as one long vector.
#include <algorithm>
#include <cmath>
#include <wick/lbfgs.hpp>

#include "line_search.hpp"
#include "reduce.hpp"

namespace wick::optim {

namespace {

// The parameters that are being trained, as one vector of at least float32.
class Flat {
 public:
  explicit Flat(const std::vector<Parameter>& parameters)
      : parameters_(parameters.begin(), parameters.end()) {}

  Tensor values() const {
    return concatenated([](const Tensor& p) { return p.detach(); });
  }
  Tensor gradient() const {
    return concatenated([](const Tensor& p) {
      return p.requires_grad() && p.grad().defined() ? p.grad().detach() : zeros_like(p);
    });
  }

  void assign(const Tensor& values) const {
    int64_t start = 0;
    for (const Tensor& p : parameters_) {
      if (p.requires_grad()) p.copy_(values.narrow(0, start, p.numel()).view(p.shape()));
      start += p.numel();
    }
  }

 private:
  template <class Part>
  Tensor concatenated(Part part) const {
    std::vector<Tensor> parts;
    parts.reserve(parameters_.size());
    for (const Tensor& p : parameters_) parts.push_back(part(p).flatten());
    return widened(cat(parts));
  }

  std::vector<Tensor> parameters_;
};

double largest(const Tensor& x) { return x.abs().amax().item<double>(); }

constexpr int64_t kTrialsOfASearch = 25;
constexpr const char* kHistory = "history";

}  // namespace

LBFGS::LBFGS(const Parameters& parameters, const LBFGSOptions& options) : options_(options) {
  if (options.max_iter < 1 || options.history_size < 1) {
    fail<ValueError>("LBFGS needs a max_iter and a history_size of at least 1.");
  }
  add_group(parameters, options.lr, {});
}

void LBFGS::update(size_t /*group*/, int64_t /*step*/, std::span<const Tensor> /*tensors*/) {
  fail<ValueError>("LBFGS needs a function that computes the loss: call step(closure).");
}

// Adds a pair to the history, if its curvature s . y is positive. Otherwise the estimate of H^-1
// would not be positive definite, and the search direction could point uphill.
void LBFGS::remember(const Tensor& s, const Tensor& y) {
  const Tensor curvature = dot(s, y);
  if (!(curvature.item<double>() > 1e-10)) return;
  history_.push_back({s, y, curvature});
  if (std::ssize(history_) > options_.history_size) history_.pop_front();
}

// The "two-loop recursion", which computes -H^-1 g. The first loop goes from the newest pair to the
// oldest, and subtracts from d its component along each y. What remains is scaled by
// (s . y) / (y . y) of the newest pair, the initial estimate of H^-1. The second loop goes from the
// oldest pair to the newest, and adds the matching correction along each s.
Tensor LBFGS::direction(const Tensor& gradient) const {
  Tensor d = -gradient;
  if (history_.empty()) return d;
  const auto plus_times = fused([](auto x, auto factor, auto v) { return x + factor * v; });
  std::vector<Tensor> alphas(history_.size());
  for (size_t i = history_.size(); i-- > 0;) {
    alphas[i] = dot(history_[i].s, d) / history_[i].curvature;
    d = plus_times(d, -alphas[i], history_[i].y);
  }
  d = d * (history_.back().curvature / dot(history_.back().y, history_.back().y));
  for (size_t i = 0; i < history_.size(); ++i) {
    d = plus_times(d, alphas[i] - dot(history_[i].y, d) / history_[i].curvature, history_[i].s);
  }
  return d;
}

Tensor LBFGS::step(const std::function<Tensor()>& closure) {
  require_parameters_in_use();
  const bool autocasts = detail::modes.autocast;
  const AutocastGuard full_precision(false);
  const NoGradGuard no_grad;
  const Flat flat(parameters());
  int64_t evaluations_left = options_.max_eval.value_or(options_.max_iter * 5 / 4);
  const auto evaluate_loss = [&] {
    const GradModeGuard recording(true);
    const AutocastGuard as_the_caller_chose(autocasts);
    --evaluations_left;
    Tensor loss = closure().detach();
    // A line search branches on the loss, so the ranks must agree on the loss too.
    const bool searches = options_.line_search_fn != LineSearch::none;
    require_same_step(searches ? fmt::format(" and loss {}", loss.item<double>()) : "");
    return loss;
  };
  Tensor first_loss = evaluate_loss();
  Trial here{.loss = first_loss.item<double>(), .gradient = flat.gradient()};
  const Tensor& g = here.gradient;
  const auto follow = [&](Tensor& x) {  // the parameters may have been moved or converted
    if (x.defined()) x = x.to(g.device()).to(g.dtype());
  };
  for (Pair& pair : history_) {
    for (Tensor* x : {&pair.s, &pair.y, &pair.curvature}) follow(*x);
  }
  for (Tensor* x : {&last_move_, &last_gradient_}) follow(*x);

  for (int64_t i = 1; largest(g) > options_.tolerance_grad; ++i) {
    const bool is_first = !last_gradient_.defined();
    if (last_move_.defined()) remember(std::exchange(last_move_, {}), g - last_gradient_);
    const Tensor d = direction(g);
    here.length = 0;
    here.derivative = dot(g, d).item<double>();
    if (here.derivative > -options_.tolerance_change) break;

    const Tensor start = flat.values();
    const auto try_length = [&](double length) {
      flat.assign(start + length * d);
      try {
        Trial trial{length, evaluate_loss().item<double>(), flat.gradient()};
        trial.derivative = dot(trial.gradient, d).item<double>();
        return trial;
      } catch (...) {
        flat.assign(start);
        throw;
      }
    };
    // With no history, nothing is known of the loss's scale, so the first move is kept short.
    const double length = lr() * (is_first ? std::min(1.0, 1 / g.abs().sum().item<double>()) : 1);
    const bool is_last = i == options_.max_iter;
    Trial next{.length = length};  // after the last move, the next step will evaluate the loss
    if (options_.line_search_fn == LineSearch::strong_wolfe) {
      // A search may exceed max_eval. If it were cut short, no step might ever find a lower loss.
      next = strong_wolfe(try_length, here, length, options_.tolerance_change / largest(d),
                          std::max(evaluations_left + 1, kTrialsOfASearch));
    } else if (!is_last) {
      next = try_length(length);
    }
    last_move_ = next.length * d;
    last_gradient_ = g;
    flat.assign(start + last_move_);

    if (is_last || evaluations_left <= 0 || largest(last_move_) <= options_.tolerance_change ||
        std::fabs(next.loss - here.loss) < options_.tolerance_change) {
      break;
    }
    here = next;
  }
  return first_loss;
}

// The history is one matrix: s and y of each pair, then the last move and the gradient before it.
StateDict LBFGS::state_dict() const {
  std::vector<Tensor> rows;
  for (const Pair& pair : history_) rows.insert(rows.end(), {pair.s, pair.y});
  if (last_gradient_.defined()) {
    rows.insert(rows.end(),
                {last_move_.defined() ? last_move_ : zeros_like(last_gradient_), last_gradient_});
  }
  StateDict state = Optimizer::state_dict();
  state.set(kHistory,
            rows.empty() ? Flat(parameters()).values().unsqueeze().narrow(0, 0, 0) : stack(rows));
  return state;
}

void LBFGS::check_state_dict(const StateDict& state) const {
  const Dims& shape = state[kHistory].shape();
  const int64_t count = Flat(parameters()).values().numel();
  if (shape.size() != 2 || shape[0] % 2 != 0 || shape[1] != count ||
      !is_floating(state[kHistory].dtype())) {
    fail<ShapeError>("a history of {} does not fit {} parameters, so nothing was loaded.", shape,
                     count);
  }
  StateDict rest = state;
  rest.erase(kHistory);
  Optimizer::check_state_dict(rest);
}

void LBFGS::load_state_dict(const StateDict& state) {
  check_state_dict(state);
  std::vector<Tensor> rows = widened(state[kHistory]).clone().unbind();
  StateDict rest = state;
  rest.erase(kHistory);
  Optimizer::load_state_dict(rest);

  history_.clear();
  for (size_t i = 0; i + 2 < rows.size(); i += 2) remember(rows[i], rows[i + 1]);
  last_move_ = rows.empty() ? Tensor() : rows[rows.size() - 2];
  last_gradient_ = rows.empty() ? Tensor() : rows.back();
}

}  // namespace wick::optim
