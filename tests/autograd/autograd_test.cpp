#include <pthread.h>

#include <thread>

#include "testing.hpp"

namespace {

Tensor leaf(const NestedList& values) {
  return tensor(values, {.dtype = DType::float32, .requires_grad = true});
}

Tensor second_derivative(const Tensor& y, const Tensor& x) {
  return grad(grad(y.sum(), {x}, {.create_graph = true})[0].sum(), {x})[0];
}

// 3 x^2, by a loop on the host.
Tensor derivatives_on_host(const Tensor& x) {
  std::vector<float> values = x.to_vector<float>();
  for (float& value : values) value *= 3 * value;
  return from_vector(values, x.shape());
}

void run_on_small_stack(const std::function<void()>& function) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 256 << 10);
  pthread_t thread{};
  auto body = function;
  const auto call = [](void* f) -> void* {
    (*static_cast<std::function<void()>*>(f))();
    return nullptr;
  };
  REQUIRE(pthread_create(&thread, &attributes, call, &body) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

}  // namespace

TEST_CASE("gradients add up over paths and over passes") {
  const Tensor x = leaf({2.0});
  const Tensor y = x * x + x;
  y.backward({.retain_graph = true});
  CHECK_THAT(x.grad(), Equals({5}));
  y.backward(tensor({10.0}));
  CHECK_THAT(x.grad(), Equals({55}));
  CHECK_THROWS_WITH(y.backward(), Mentions("mul backward", "retain_graph"));
  CHECK_THAT(x.grad(), Equals({55}));
}

TEST_CASE("backward says what is missing") {
  CHECK_THROWS_WITH(ones({1}).backward(), Mentions("backward: ", "does not require a gradient"));
  CHECK_THROWS_WITH((leaf({1, 2}) * 2).backward(), Mentions("[2]", "Sum it"));
  CHECK_THROWS_AS(leaf({1, 2}).backward(ones({3})), ShapeError);
  CHECK_THROWS_AS(tensor({1}).requires_grad_(), DTypeError);
  CHECK_THROWS_AS(leaf({1}).to(DType::complex64), AutogradError);
  CHECK_FALSE(leaf({1}).detach().exp().requires_grad());
}

TEST_CASE("no two gradients share memory") {
  const Tensor a = leaf({1, 1});
  const Tensor b = leaf({1, 1});
  for (int pass = 0; pass < 2; ++pass) ((a.view({1, 2}) + b.view({1, 2})) * 3).sum().backward();
  CHECK_THAT(a.grad(), Equals({6, 6}));
  CHECK_THAT(b.grad(), Equals({6, 6}));

  const Tensor c = leaf({1, 1});
  const Tensor given = ones({2});
  for (int pass = 0; pass < 2; ++pass) c.backward(given);
  CHECK_THAT(given, Equals({1, 1}));

  const std::vector<Tensor> both = grad((a + b).sum(), {a, b, a});
  both[0] += 1;
  CHECK_THAT(both[1] + both[2], Equals({2, 2}));
}

TEST_CASE("repeated indices add when read, and the last wins when written") {
  const Tensor x = leaf({1, 2, 3});
  (x[tensor({0, 0, 2})] * tensor({1, 10, 100})).sum().backward();
  CHECK_THAT(x.grad(), Equals({11, 0, 100}));

  const Tensor v = leaf({1, 2});
  const Tensor y = zeros({2}).index_put_(tensor({0, 0}), v);
  y.sum().backward();
  CHECK_THAT(y, Equals({2, 0}));
  CHECK_THAT(v.grad(), Equals({0, 1}));
}

TEST_CASE("a saved value that has changed is an error, however it was reached") {
  const Tensor x = leaf({1, 2});
  const std::vector<std::function<void(const Tensor&)>> writes = {
      [](const Tensor& y) { y.narrow(0, 0, 1) += 1; }, [](const Tensor& y) { y.detach().zero_(); },
      [](const Tensor& y) { y.detach().index_put_(tensor({0}), 1); },
      [](const Tensor& y) {
        const NoGradGuard no_grad;
        y.set({0}, 1);
      }};
  for (const auto& write : writes) {
    const Tensor y = x.exp();
    write(y);
    CHECK_THROWS_WITH(y.sum().backward(), Mentions("exp backward", "changed in place", "clone()"));
  }

  optim::SGD sgd({x}, {.lr = 1});
  const Tensor loss = (x * leaf({3, 4})).sum();
  x.set_grad(ones({2}));
  sgd.step();
  CHECK_THROWS_AS(loss.backward(), AutogradError);
  CHECK_THAT(x.grad(), Equals({1, 1}));
}

TEST_CASE("a value that no backward function needs may change freely") {
  const Tensor x = leaf({1, 2});
  const Tensor h = x * 1;
  const Tensor y = h * tensor({3, 4});
  h += 1;
  y.sum().backward();
  CHECK_THAT(x.grad(), Equals({3, 4}));
}

TEST_CASE("writes that the tape could not follow are refused") {
  const Tensor x = leaf({1, 2});
  CHECK_THROWS_WITH(x += 1, Mentions("leaf", "NoGradGuard"));
  CHECK_THROWS_WITH(x[0] = 5, Mentions("a view of a leaf"));
  CHECK_THAT(x, Equals({1, 2}));

  const Tensor y = zeros({2});
  const Tensor untracked = [&] {
    const NoGradGuard no_grad;
    return y[0];
  }();
  CHECK_THROWS_WITH(untracked.copy_(x[0]), Mentions("made without gradients"));
}

TEST_CASE("a fused op keeps the tape, whatever its input's layout") {
  for (const Tensor& x :
       {leaf({{3, 4}}), tensor({{3.0, 0.0, 4.0}}).slice(1, {.step = 2}).requires_grad_()}) {
    nn::rms_norm(x, 2, {}, 0.0)[0][0].backward();
    CHECK_THAT(x.grad(), AllClose({{0.1810, -0.1358}}, 1e-4));
  }
}

TEST_CASE("a long tape needs no stack, to walk or to free") {
  std::vector<float> gradients;
  run_on_small_stack([&] {
    for (const bool walk : {true, false}) {
      const Tensor x = leaf({0});
      Tensor y = x;
      for (int i = 0; i < 1'000'000; ++i) y = y + 1;
      if (walk) gradients.push_back(grad(y, {x})[0].item<float>());
    }
    Tensor piece = leaf({0});
    for (int i = 0; i < 100'000; ++i) piece = piece.split(1)[0];

    constexpr int64_t kWrites = 200'000;
    const Tensor x = leaf(1.0);
    const Tensor y = zeros({kWrites});
    for (int64_t i = 0; i < kWrites; ++i) y[i] = x;
    y.sum().backward();
    gradients.push_back(x.grad().item<float>() / kWrites);
  });
  CHECK(gradients == std::vector<float>{1, 1});
}

TEST_CASE("the tape has no cycles") {
  const int64_t before = memory_stats().live_bytes;
  {
    const Tensor x = randn({100}).requires_grad_();
    for (int i = 0; i < 10; ++i) {
      const Tensor y = x * 1;
      y.narrow(0, 0, 50).relu_();
      y.copy_(y.exp() * y.flip(0).clone());
      y.retain_grad();
    }
    x.tanh().sum().backward({.create_graph = true});
  }
  CHECK(memory_stats().live_bytes == before);
}

TEST_CASE("derivatives go to any order, and run out as zeros") {
  const Tensor x = leaf(2.0);
  Tensor y = x * x * x;
  for (const int expected : {12, 12, 6, 0, 0}) {
    y = grad(y, {x}, {.create_graph = true})[0];
    CHECK_THAT(y, Equals(expected));
  }
  CHECK_FALSE(x.grad().defined());

  nn::Linear line(1, 1);
  const Tensor points = randn({4, 1}).requires_grad_();
  const Tensor derivative = grad(line(points).sum(), {points}, {.create_graph = true})[0];
  CHECK_THAT(grad(derivative.sum(), {points})[0], Equals(zeros({4, 1})));
}

TEST_CASE("grad does not pass off a mistake as a zero") {
  const Tensor x = leaf(2.0);
  const Tensor other = leaf(1.0);
  CHECK_THROWS_WITH(grad(grad(x * x, {x})[0], {x}), Mentions("create_graph"));
  CHECK_THROWS_WITH(grad(x * x, {x, other}), Mentions("input 1", "allow_unused"));
  CHECK_THAT(grad(x * x, {other}, {.allow_unused = true})[0], Equals(0));
  CHECK_THROWS_WITH(grad(x * x, {ones({})}), Mentions("requires_grad_"));
}

TEST_CASE("hooks and retain_grad see a tensor's whole gradient") {
  const Tensor x = leaf({1, 2});
  const Tensor h = x * 2;
  h.retain_grad();
  int calls = 0;
  const HookHandle hook = h.register_hook([&](const Tensor& g) {
    ++calls;
    return g * 10;
  });
  (h + h).sum().backward({.retain_graph = true});
  CHECK(calls == 1);
  CHECK_THAT(h.grad(), Equals({20, 20}));
  CHECK_THAT(x.grad(), Equals({40, 40}));
  hook.remove();
  CHECK_THAT(grad(h.sum(), {x})[0], Equals({2, 2}));

  // A hook that writes to its gradient changes nobody else's.
  const Tensor a = leaf({1});
  const Tensor b = leaf({1});
  b.register_hook([](const Tensor& g) { return g *= 5; });
  (a + b).backward();
  CHECK_THAT(cat({a.grad(), b.grad()}), Equals({1, 5}));
}

TEST_CASE("gradcheck passes a right custom function and catches a wrong one") {
  const auto exponential = [](double error) {
    return [error](const std::vector<Tensor>& x) {
      return custom_function(
          "my_exp", [&] { return x[0].exp(); },
          wrt(x[0], constant_captures([error](const Tensor& dy, const Tensor& y) {
                return dy * y * error;
              }),
              saved_result));
    };
  };
  const Tensor x = tensor({0.5, -1.0}, kFloat64).requires_grad_();
  CHECK(gradgradcheck(exponential(1), {x}));
  CHECK_THROWS_WITH(gradcheck(exponential(1.001), {x}),
                    Mentions("element 0", "finite differences"));
  CHECK_THROWS_WITH(gradcheck(exponential(1), {leaf({1})}), Mentions("float64"));

  const auto misshapen = wrt(x, [](const Tensor&) { return ones({3}); });
  CHECK_THROWS_WITH(custom_function(
                        "bad", [&] { return x * 1; }, misshapen)
                        .sum()
                        .backward(),
                    Mentions("bad backward", "[3]"));
}

TEST_CASE("the anomaly mode names the first op to make a NaN, and its module") {
  const AnomalyGuard anomaly;
  nn::Sequential net{nn::Identity(), nn::Function([](const Tensor& x) { return x.sqrt(); }),
                     nn::Tanh()};
  CHECK_THROWS_WITH(net(tensor({-1.0})), Mentions("sqrt: produced a NaN", "module 1 (Function)"));

  nn::Sequential norm{nn::Function([](const Tensor& x) { return (x - x).sqrt(); }), nn::Tanh()};
  const Tensor y = norm(leaf({1})) * 0 + leaf({0}).sqrt() * 0;
  CHECK_NOTHROW(y.backward());

  const auto spoilt = [](const Tensor& x) {
    return custom_function(
        "spoilt", [&] { return Tensor(x); },
        wrt(x, [](const Tensor& dy) { return dy * kInf * 0; }));
  };
  nn::Sequential backwards{nn::Tanh(), nn::Function(spoilt)};
  CHECK_THROWS_WITH(backwards(leaf({1})).backward(),
                    Mentions("spoilt backward: produced a NaN", "module 1"));
}

TEST_CASE("the tape can be drawn, and names stay text") {
  const Tensor w = leaf({1, 2});
  const std::string dot = tape_to_graphviz((w * w).sum(), {Parameter(w, R"(a"b\n&lt;)")});
  CHECK_THAT(dot, Mentions("digraph", R"(n0 [label="a\"b\\n&amp;lt;\n[2]", shape=ellipse])",
                           "n0 -> n1;\nn0 -> n1;", "n1 -> n2;", "sum"));
}

TEST_CASE("a custom backward function may write to its gradient, and a hook outlasts a freeze") {
  const Tensor a = leaf({1});
  const Tensor b = leaf({1});
  b.register_hook([](const Tensor& g) { return g * 10; });
  b.requires_grad_(false).requires_grad_();
  (custom_function(
       "twice", [&] { return a * 2; }, wrt(a, [](const Tensor& dy) { return dy.mul_(2); })) +
   b)
      .backward();
  CHECK_THAT(cat({a.grad(), b.grad()}), Equals({2, 10}));
}

TEST_CASE("a higher derivative with respect to a tensor that played no part is an error too") {
  const Tensor p = leaf({{1, 2}, {3, 4}});
  const Tensor offset = leaf(1.0);
  const Tensor u = (p.select(1, 0).square() * p.select(1, 1)).sum() + offset;
  const Tensor ux = grad(u, {p}, {.create_graph = true})[0].select(1, 0).sum();
  for (const Tensor& stranger : {p.select(1, 0), p.clone(), leaf(1.0)}) {
    CHECK_THROWS_WITH(grad(ux, {stranger}), Mentions("no output was computed from input 0"));
  }
  CHECK_THAT(grad(ux, {offset}, {.retain_graph = true})[0], Equals(0));
  CHECK_THAT(grad(ux, {p})[0].select(1, 0), Equals({4, 8}));

  const Tensor x = leaf(1.0);
  (3 * x + offset).backward({.create_graph = true});
  CHECK_THAT(grad(x.grad(), {offset})[0], Equals(0));
  CHECK_THROWS_AS(grad(x.grad(), {p}), AutogradError);
}

TEST_CASE("a backward function that leaves the tape has a first derivative, but no second") {
  const Tensor x = leaf({1, 2});
  Tensor squares = zeros({2});
  std::vector<float> kept;
  const auto plain = [&] { return x * x * x; };
  const auto keeping = [&] { return (squares = x * x) * x; };
  const auto cube = [&](const auto& forward, const auto& backward_function, const Tensor& need) {
    return custom_function("cube", forward, wrt(x, backward_function, need));
  };
  using In = const Tensor&;
  const auto by_squares = [](In dy, In s) { return dy * 3 * s; };

  const std::vector<std::function<Tensor()>> cubes = {
      [&] { return cube(plain, [](In dy, In a) { return dy * derivatives_on_host(a); }, x); },
      [&] {
        return cube(plain, [](In dy, In a) { return dy * derivatives_on_host(a.detach()); }, x);
      },
      [&] { return cube(plain, [](In dy, In a) { return dy * 3 * a * a.detach(); }, x); },
      [&] { return cube(keeping, by_squares, squares); },
      [&] { return cube(keeping, [&](In dy, In a) { return dy * (squares + 2 * a * a); }, x); },
      [&] {
        squares = zeros({2});
        return cube([&] { return squares.flip(0).copy_((x * x).flip(0)).flip(0) * x; }, by_squares,
                    squares);
      },
      [&] {
        const auto forward = [&] {
          kept = derivatives_on_host(x).to_vector<float>();
          return plain();
        };
        return cube(forward, [&](In dy, In) { return dy * from_vector(kept); }, x);
      },
      [&] {
        const auto backward_function = [](In dy, In a) {
          const NoGradGuard no_grad;
          return dy * 3 * a * a;
        };
        return cube(plain, backward_function, x);
      }};
  for (size_t i = 0; i < cubes.size(); ++i) {
    CAPTURE(i);
    CHECK_THAT(grad(cubes[i]().sum(), {x}, {.create_graph = true})[0], Equals({3, 12}));
    CHECK_THROWS_WITH(second_derivative(cubes[i](), x), Mentions("cube", "second derivative"));
    CHECK_THROWS_AS(second_derivative(cubes[i]().square(), x), AutogradError);
  }
}

TEST_CASE("a derivative that the forward function kept as a number cannot be differentiated") {
  const Tensor x = leaf(2.0);
  float value = 0;
  const auto forward = [&] {
    value = x.item<float>();
    return scalar_tensor(value * value * value);
  };
  const auto backward_function = [&](const Tensor& dy) { return dy * 3 * value * value; };
  const Tensor y = custom_function("cube", forward, wrt(x, backward_function));
  CHECK_THAT(grad(y, {x}, {.retain_graph = true})[0], Equals(12));
  CHECK_THROWS_WITH(second_derivative(y, x), Mentions("cube", "second derivative"));
}

TEST_CASE("a number read on the host has no derivative, even beside a saved tensor") {
  using In = const Tensor&;
  const Tensor x = leaf(2.0);
  float value = 0;
  Operand operand = 0;
  const auto reading = [&] {
    operand = value = x.item<float>();
    return x * x * x;
  };
  const auto captures = [&](In dy, In a) { return dy * 3 * a * value; };
  const auto is_given = [](In dy, In a, const Operand& number) { return dy * 3 * a * number; };
  const auto joint = [&](const BackwardContext& context, In a) {
    return std::vector{captures(context.grad_output(), a)};
  };
  for (const Tensor& y : {custom_function("cube", reading, wrt(x, captures, x)),
                          custom_function("cube", reading, wrt(x, is_given, x, operand)),
                          custom_function("cube", reading, wrt_all({x}, joint, x))}) {
    CHECK_THAT(grad(y, {x}, {.retain_graph = true})[0], Equals(12));
    CHECK_THROWS_WITH(second_derivative(y, x), Mentions("cube", "capture nothing"));
  }

  // Where the forward function reads nothing, a captured number may be called a constant.
  const auto scaled = [&] { return 1.5 * value * x * x; };
  CHECK_THAT(second_derivative(
                 custom_function("scaled", scaled, wrt(x, constant_captures(captures), x)), x),
             Equals(6));
}

TEST_CASE("a backward function in ops has a second derivative, whatever the forward does") {
  using In = const Tensor&;
  const Tensor x = leaf({-1, 2});
  const auto on_host = [&] { return derivatives_on_host(x) * x / 3; };
  const Tensor three = full({2}, 3.0);
  const auto backward_function = [](In dy, In a, In c) { return zeros_like(a) + dy * c * a * a; };
  CHECK_THAT(
      second_derivative(custom_function("cube", on_host, wrt(x, backward_function, x, three)), x),
      Equals({-6, 12}));

  Tensor mask;
  const auto rectify = [&] { return x * (mask = (x > 0).to(x.dtype())); };
  const auto masked = [](In dy, In m) { return dy * m; };
  const auto relu = [&] { return custom_function("relu", rectify, wrt(x, masked, mask)); };
  CHECK_THAT(second_derivative(relu(), x), Equals({0, 0}));
  CHECK_THAT(second_derivative(relu().square(), x), Equals({0, 2}));
}

TEST_CASE(
    "a buffer that is refilled before the backward pass gives the gradient of what was used") {
  const DeviceGuard guard(Device::cpu());
  const bool is_compiled = GENERATE(false, true);
  std::vector<float> lent = {1, 2};
  std::vector<int64_t> index = {0};
  const Tensor own = tensor({10.0, 20.0});
  auto* pointer = own.data_ptr<float>();
  const Tensor w = leaf({1, 1});

  std::function<void()> step = [&] {
    const Tensor loss = dot(w, from_blob(lent.data(), {2})) + (w * own.flip(0)).sum() +
                        100 * w.index_select(0, from_blob(index.data(), {1})).sum();
    lent[0] = pointer[0] = -5;
    index[0] = 1;
    loss.backward();
  };
  if (is_compiled) step = compile(step);
  step();
  CHECK_THAT(w.grad(), Equals({121, 12}));
}

TEST_CASE("threads that add to one gradient lose nothing") {
  constexpr int kPasses = 2000;
  const Tensor p = leaf({1});
  const auto add_up = [&] {
    for (int i = 0; i < kPasses; ++i) (p * 1).sum().backward();
  };
  {
    const std::jthread other(add_up);
    add_up();
  }
  CHECK_THAT(p.grad(), Equals({2 * kPasses}));
}

TEST_CASE("a thread cannot add to a gradient whose sum another has only queued") {
  const Tensor p = ones({1}, {.device = Device::cpu(), .requires_grad = true});
  std::string refusal;
  const auto add_on_another_thread = [&] {
    std::jthread([&] {
      try {
        (p * 10).sum().backward();
      } catch (const AutogradError& error) {
        refusal = error.what();
      }
    }).join();
  };
  const Tensor one = ones({1}, {.device = Device::cpu()});
  const bool is_given = GENERATE(false, true);
  auto step = compile([&] {
    is_given ? (p * 1).backward(one) : (p * 1).backward();
    add_on_another_thread();
  });
  step();
  CHECK_THAT(refusal, Mentions("compiled function on another thread"));

  // Once the queue has run, the thread may add, whoever else holds the gradient's memory.
  const Tensor view = p.grad()[0];
  const Tensor alias = p.grad().detach();
  refusal.clear();
  add_on_another_thread();
  CHECK(refusal.empty());
  CHECK_THAT(view, Equals(11));
}

TEST_CASE("a forward function may read through a pointer, and keep its second derivative") {
  const DeviceGuard on_cpu(Device::cpu());
  const Tensor x = tensor({1.0, 2.0}).requires_grad_();
  const auto forward = [&] {
    const float* values = x.data_ptr<float>();
    return tensor({std::pow(values[0], 3), std::pow(values[1], 3)});
  };
  const auto backward_function = [](const Tensor& dy, const Tensor& a) { return dy * 3 * a * a; };
  const Tensor y = custom_function("cube", forward, wrt(x, backward_function, x));
  const Tensor derivative = grad(y.sum(), {x}, {.create_graph = true})[0];
  CHECK_THAT(grad(derivative.sum(), {x})[0], AllClose({6, 12}));
}

TEST_CASE("jacobian, hessian and jvp") {
  const auto f = [](const Tensor& v) { return stack({v[0] * v[1], v[0].square(), 0 * v[1] + 1}); };
  const Tensor x = tensor({2.0, 3.0});
  const NoGradGuard no_grad;
  CHECK_THAT(jacobian(f, x), Equals({{3, 2}, {4, 0}, {0, 0}}));
  CHECK_THAT(hessian([&](const Tensor& v) { return f(v).sum(); }, x), Equals({{2, 1}, {1, 0}}));
  CHECK_THAT(hessian([](const Tensor& v) { return v.sum(); }, x), Equals(zeros({2, 2})));
  const auto [y, derivative] = jvp(f, x, tensor({1.0, -1.0}));
  CHECK_THAT(y, Equals({6, 4, 1}));
  CHECK_THAT(derivative, Equals({1, 4, 0}));
  CHECK_THROWS_AS(hessian(f, x), ShapeError);
}

TEST_CASE(
    "a backward function has a second derivative only if its captures are declared constant") {
  const Tensor x = leaf({3});
  const auto second = [&](const auto& backward_function) {
    const Tensor y = custom_function("square", [&] { return x * x; }, wrt(x, backward_function, x));
    const Tensor dx = grad(y.sum(), {x}, {.create_graph = true})[0];
    CHECK_THAT(dx, Equals({6}));
    return grad(dx.sum(), {x})[0];
  };
  using In = const Tensor&;
  CHECK_THROWS_WITH(second([value = x.item<float>()](In dy, In) { return dy * 2 * value; }),
                    Mentions("constant_captures"));
  CHECK_THROWS_AS(second([value = x.detach()](In dy, In) { return dy * 2 * value; }),
                  AutogradError);
  CHECK_THAT(second(constant_captures([two = 2.0](In dy, In v) { return dy * two * v; })),
             Equals({2}));
  CHECK_THROWS_AS(
      second(constant_captures([two = 2.0](In dy, In v) { return dy * two * v.item<float>(); })),
      AutogradError);
}
