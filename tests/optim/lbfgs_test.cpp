// L-BFGS, which calls a closure for as many losses and gradients as its line search needs.
#include "testing.hpp"

namespace {

Tensor rosenbrock(const Tensor& p) {
  return (1 - p[0]).square() + 100 * (p[1] - p[0].square()).square();
}

std::function<Tensor()> closure_of(const optim::Optimizer& optimizer, const Tensor& p) {
  return [&optimizer, p] {
    optimizer.zero_grad();
    Tensor loss = rosenbrock(p);
    loss.backward();
    return loss;
  };
}

}  // namespace

TEST_CASE("LBFGS finds the bottom of Rosenbrock's valley") {
  const auto search = GENERATE(optim::LineSearch::none, optim::LineSearch::strong_wolfe);
  const Tensor p = tensor({-1.25, 1.0}, kFloat64).requires_grad_();
  optim::LBFGS lbfgs({p}, {.history_size = 5, .line_search_fn = search});
  CHECK_THAT(lbfgs.step(closure_of(lbfgs, p)), AllClose(2.25 * 2.25 + 100 * 0.5625 * 0.5625));
  for (int i = 0; i < 5; ++i) lbfgs.step(closure_of(lbfgs, p));
  CHECK_THAT(p, AllClose({1, 1}, 1e-3));
  CHECK_THROWS_WITH(static_cast<optim::Optimizer&>(lbfgs).step(), Mentions("closure"));
}

TEST_CASE("LBFGS resumes where it was, and a closure that throws loses nothing") {
  const Tensor p = tensor({-1.25, 1.0}, kFloat64).requires_grad_();
  optim::LBFGS first({p}, {.max_iter = 4});
  first.step(closure_of(first, p));
  const Tensor q = p.detach().clone().requires_grad_();
  optim::LBFGS second({q}, {.max_iter = 4});
  second.load_state_dict(first.state_dict());
  first.step(closure_of(first, p));
  second.step(closure_of(second, q));
  CHECK_THAT(q, Equals(p));

  int calls = 0;
  CHECK_THROWS(second.step([&] {
    if (++calls == 2) throw std::runtime_error("no data");
    return closure_of(second, q)();
  }));
  CHECK_THAT(q, Equals(p));
}

TEST_CASE("LBFGS finishes a line search, however few evaluations a step may take") {
  const int64_t max_iter = GENERATE(1, 2);
  const Tensor w = tensor({0.1}).requires_grad_();
  optim::LBFGS lbfgs({{w, "w"}},
                     {.max_iter = max_iter, .line_search_fn = optim::LineSearch::strong_wolfe});
  for (int i = 0; i < 3; ++i) {
    lbfgs.step([&] {
      lbfgs.zero_grad();
      Tensor loss = (50 * w.square()).sum();
      loss.backward();
      return loss;
    });
  }
  CHECK_THAT(w, AllClose({0}));
}
