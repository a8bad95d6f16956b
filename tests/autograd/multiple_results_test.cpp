// Ops with several results or one backward function for all inputs, and the gradients of a
// tensor's pieces.
#include <algorithm>

#include "testing.hpp"

namespace {

using In = const Tensor&;
using Tensors = std::vector<Tensor>;

Tensor leaf(const NestedList& values, DType dtype = DType::float32) {
  return tensor(values, {.dtype = dtype, .requires_grad = true});
}

// r cos(angle) and r sin(angle). Each is the other's derivative with respect to the angle, up to
// the sign, so the backward function saves both results.
Tensors cartesian(const Tensor& r, const Tensor& angle) {
  const auto rule = [](const BackwardContext& context, In radius, In x, In y) {
    const Tensor dx = context.grad_output(0);
    const Tensor dy = context.grad_output(1);
    return Tensors{(dx * x + dy * y) / radius, dy * x - dx * y};
  };
  const auto forward = [&] { return Tensors{r * angle.cos(), r * angle.sin()}; };
  return custom_function("cartesian", forward,
                         wrt_all({r, angle}, rule, r, saved_result[0], saved_result[1]));
}

// 2x and 3x.
Tensors multiples(const Tensor& x) {
  const auto rule = [](const BackwardContext& context) {
    return Tensors{context.grad_output(0).mul_(2) + context.grad_output(1).mul_(3)};
  };
  return custom_function("multiples", [&] { return Tensors{2 * x, 3 * x}; }, wrt_all({x}, rule));
}

// The ways to take x apart along `dim`.
using Cut = std::function<Tensors(const Tensor& x, int64_t dim)>;

Cut one_by_one(Tensor (*take)(const Tensor& x, int64_t dim, int64_t i)) {
  return [take](In x, int64_t dim) {
    Tensors pieces(x.size(dim));
    for (int64_t i = 0; i < x.size(dim); ++i) pieces[i] = take(x, dim, i);
    return pieces;
  };
}

std::vector<Cut> all_cuts() {
  return {[](In x, int64_t dim) { return x.split(1, dim); },
          [](In x, int64_t dim) { return x.unbind(dim); },
          one_by_one([](In x, int64_t dim, int64_t i) { return x.select(dim, i); }),
          one_by_one([](In x, int64_t dim, int64_t i) { return x.narrow(dim, i, 1); }),
          one_by_one([](In x, int64_t dim, int64_t i) { return x.slice(dim, {i, i + 1}); })};
}

// How many elements the ops in `work` produce, except events that only name a backward function.
int64_t elements_produced(const std::function<void()>& work) {
  const Trace trace({.instructions = true});
  work();
  int64_t count = 0;
  for (const TraceEvent& event : trace.events()) {
    if (event.name.ends_with(" backward")) continue;
    for (const TracedTensor& y : event.outputs) count += y.shape.product();
  }
  return count;
}

}  // namespace

TEST_CASE("an op with several results has first and second derivatives, through any of them") {
  const Tensors inputs = {leaf({1.0, 2.0}, DType::float64), leaf(0.5, DType::float64)};
  const std::vector<TensorFunction> uses = {
      [](const Tensors& x) { return stack(cartesian(x[0], x[1])); },
      [](const Tensors& x) { return cartesian(x[0], x[1])[0]; },  // the other result is dropped
      [](const Tensors& x) { return cartesian(x[0], x[1])[1].square(); }};
  for (const TensorFunction& use : uses) {
    CHECK(gradcheck(use, inputs));
    CHECK(gradgradcheck(use, inputs));
  }
}

TEST_CASE("a joint backward function runs once, told which gradients came and which are needed") {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  std::string seen;
  const Tensor absent;
  const auto rule = [&](const BackwardContext& context, In optional) {
    CHECK_FALSE(optional.defined());
    for (size_t i = 0; i < 3; ++i) seen += context.has_grad_output(i) ? 'y' : '-';
    for (size_t i = 0; i < 4; ++i) seen += context.needs_input_grad(i) ? 'x' : '-';
    CHECK_THAT(context.grad_output(2), Equals(0));
    const Tensors dy = context.grad_outputs();
    return Tensors{dy[0] + dy[1], Tensor(), dy[0] - dy[1], Tensor()};
  };
  const auto forward = [&] { return Tensors{a + b, a - b, a.argmax()}; };
  const Tensors y =
      custom_function("mix", forward, wrt_all({a, ones({2}), b, absent}, rule, absent));
  CHECK_FALSE(y[2].requires_grad());

  (y[0] + 10 * y[1]).sum().backward();
  CHECK(seen == "yy-x-x-");
  CHECK_THAT(cat({a.grad(), b.grad()}), Equals({11, 11, -9, -9}));

  seen.clear();
  CHECK_THAT(grad(y[1].sum(), {b})[0], Equals({-1, -1}));
  CHECK(seen == "-y---x-");

  const NoGradGuard no_grad;
  CHECK_FALSE(multiples(a)[0].requires_grad());
}

TEST_CASE("one result may have one backward function for all inputs, even a repeated input") {
  const auto product = [](const Tensors& x) {
    const auto rule = [](const BackwardContext& context, In a, In b, In y) {
      const Tensor shared = context.grad_output() * y;
      return Tensors{shared * b, shared * a};
    };
    return custom_function(
        "exp_product", [&] { return (x[0] * x.back()).exp(); },
        wrt_all({x[0], x.back()}, rule, x[0], x.back(), saved_result));
  };
  const Tensor a = leaf({0.5, -1.0}, DType::float64);
  for (const Tensors& inputs : {Tensors{a}, Tensors{a, leaf(0.25, DType::float64)}}) {
    CHECK(gradcheck(product, inputs));
    CHECK(gradgradcheck(product, inputs));
  }
}

TEST_CASE("each of several results has its own hooks, grad() and place in grad") {
  const Tensor x = leaf({1});
  const Tensors y = multiples(x);
  y[0].retain_grad();
  y[1].retain_grad();
  y[1].register_hook([](In g) { return g * 10; });
  const Tensor loss = y[0] + y[1] + y[1];
  loss.backward();
  CHECK_THAT(cat({y[0].grad(), y[1].grad(), x.grad()}), Equals({1, 20, 62}));
  CHECK_THAT(grad(loss, {y[1]})[0], Equals({20}));
  CHECK_THROWS_WITH(grad(y[0], {y[1]}), Mentions("no output was computed from input 0"));

  // The backward function writes to its gradients, which here are the caller's one tensor.
  const Tensor given = ones({1});
  CHECK_THAT(grad(multiples(x), {x}, {.grad_outputs = {given, given}})[0], Equals({5}));
  CHECK_THAT(given, Equals({1}));
}

TEST_CASE("a write to one result leaves the others alone, and is an error if it was saved") {
  const Tensor x = leaf({1, 2});
  const auto add_up = [](const BackwardContext& context) {
    return Tensors{context.grad_output(0) + context.grad_output(1)};
  };
  const Tensors y = custom_function("twins", [&] { return Tensors{x, x}; }, wrt_all({x}, add_up));
  y[0][1] *= 10;
  CHECK_THAT(cat({x, y[0], y[1]}), Equals({1, 2, 1, 20, 1, 2}));
  CHECK_THAT(grad((y[0] + y[1]).sum(), {x})[0], Equals({2, 11}));

  const Tensors point = cartesian(x, x);
  point[1] += 1;
  CHECK_THROWS_WITH(point[0].sum().backward(), Mentions("cartesian backward", "its result [2]"));
}

TEST_CASE("a joint backward function's mistakes are errors that name the op") {
  const Tensor x = leaf({1, 2});
  const auto with_rule = [&](const auto& rule) {
    custom_function("bad", [&] { return x * 1; }, wrt_all({x}, rule)).sum().backward();
  };
  using Context = const BackwardContext&;
  CHECK_THROWS_WITH(with_rule([](Context) { return Tensors(2); }),
                    Mentions("bad backward", "2 gradients for 1 inputs"));
  CHECK_THROWS_WITH(with_rule([](Context) { return Tensors{ones({3})}; }),
                    Mentions("bad backward", "[3]"));
  CHECK_THROWS_WITH(with_rule([](Context c) { return Tensors{c.grad_output(1)}; }),
                    Mentions("bad backward", "no result 1"));
  CHECK_THROWS_WITH(with_rule([](Context c) { return Tensors(c.needs_input_grad(1) ? 1 : 0); }),
                    Mentions("bad backward", "no input 1"));
  const auto unused = [](Context, In) { return Tensors(1); };
  CHECK_THROWS_WITH(custom_function(
                        "bad", [&] { return x * 1; }, wrt_all({x}, unused, saved_result[1])),
                    Mentions("bad: ", "no result 1 to save"));

  const Tensors point = cartesian(x, x);
  point[0].sum().backward();
  CHECK_THROWS_WITH(point[1].sum().backward(), Mentions("cartesian backward", "retain_graph"));
}

TEST_CASE("a joint backward function refuses a second derivative only where it leaves the tape") {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  Tensor kept;
  const auto forward = [&] { return Tensors{(kept = a * a) * a, b * b * b}; };
  const auto rule = [](const BackwardContext& context, In squares, In x) {
    return Tensors{context.grad_output(0) * 3 * squares, context.grad_output(1) * 3 * x * x};
  };
  const Tensors y = custom_function("cubes", forward, wrt_all({a, b}, rule, kept, b));
  const Tensors first = grad(cat(y).sum(), {a, b}, {.create_graph = true});
  CHECK_THAT(cat(first), Equals({3, 12, 27, 48}));
  CHECK_THROWS_WITH(grad(first[0].sum(), {a}), Mentions("cubes", "second derivative"));
  CHECK_THAT(grad(first[1].sum(), {b})[0], Equals({18, 24}));
}

TEST_CASE("saved results, and the gradients of slices, do not keep the tape alive") {
  const int64_t before = memory_stats().live_bytes;
  {
    const Tensor x = (1 + rand({100})).requires_grad_();
    const Tensors point = cartesian(x, x);
    (point[0][3] * point[1][4] * x.unbind()[5]).backward({.create_graph = true});
  }
  CHECK(memory_stats().live_bytes == before);
}

TEST_CASE("split, chunk and unbind are one box in the picture of the tape") {
  const Tensor x = leaf({{1, 2}, {3, 4}});
  const Tensors rows = x.unbind();
  const std::string dot = tape_to_graphviz(rows[0] * rows[1]);
  CHECK_THAT(dot, Mentions(R"(n1 [label="unbind\n2 results"])", R"(n1 -> n2 [label="0: [2]"])",
                           R"(n1 -> n2 [label="1: [2]"])"));
  CHECK(dot.find("n3") == std::string::npos);
  CHECK_THAT(tape_to_graphviz(x.chunk(2)[1]), Mentions(R"(n1 [label="split\n2 results"])"));
}

TEST_CASE("unbind gives views without the dimension") {
  const Tensor x = arange(6).view({2, 3});
  const Tensors columns = x.unbind(-1);
  REQUIRE(columns.size() == 3);
  CHECK_THAT(columns[1], Equals({1, 4}));
  columns[2] += 10;
  CHECK_THAT(x.unbind()[1], Equals({3, 4, 15}));
  CHECK(zeros({0, 2}).requires_grad_().unbind().empty());
  CHECK_THROWS_WITH(x.unbind(2), Mentions("unbind: "));
  CHECK_THROWS_AS(ones({}).unbind(), IndexError);
}

TEST_CASE("pieces have derivatives: some unused, some used twice, some written to") {
  const Tensor x = (arange(12, kFloat64).view({3, 4}) / 7).requires_grad_();
  const int64_t dim = GENERATE(0, 1);
  for (const Cut& cut : all_cuts()) {
    const auto use = [&](const Tensors& inputs) {
      const Tensor whole = inputs[0].sin();
      const Tensors pieces = cut(whole, dim);
      return pieces[0] * pieces[2] * cut(whole, dim)[0] * whole.square().sum();
    };
    const auto write = [&](const Tensors& inputs) {
      const Tensor whole = inputs[0] * 1;
      const Tensors pieces = cut(whole, dim);
      pieces[1].mul_(pieces[0]);
      return pieces[1] * pieces[2] + whole.sum();
    };
    for (const TensorFunction& function : {TensorFunction(use), TensorFunction(write)}) {
      CHECK(gradcheck(function, {x}));
      CHECK(gradgradcheck(function, {x}));
    }
  }
}

TEST_CASE("slices have third derivatives, also those of a tensor that is not contiguous") {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 4.0}}).transpose().requires_grad_();
  Tensor y = x[0][1].pow(3) * x[1][0] + x.select(1, 1).pow(3).sum();  // 3^3 2 + 3^3 + 4^3
  for (const int expected : {81, 54, 18}) {
    y = grad(y, {x}, {.create_graph = true})[0][0][1];
    CHECK_THAT(y, AllClose(expected, 1e-5));
  }
}

TEST_CASE("a slice's gradient is never added to a tensor that someone else can see") {
  const Tensor x = leaf({1, 2});
  const Tensor other = leaf({1, 2});
  const Tensor given = ones({2});
  const Tensor first = x[0];
  backward({x + other, first}, {given, Tensor()});  // `given` reaches x before the slice's 1 does
  CHECK_THAT(cat({x.grad(), other.grad(), given}), Equals({2, 1, 1, 1, 1, 1}));

  const Tensor second = x[1];
  const Tensor copy = x.clone();
  Tensor seen;
  copy.register_hook([&](In g) { return seen = g; });
  CHECK_THAT(grad((copy * 3).sum() + second, {x})[0], Equals({3, 4}));
  CHECK_THAT(seen, Equals({3, 3}));
}

TEST_CASE("a compiled step adds up the gradients of slices as an eager one does") {
  const Tensor x = leaf({{1, 2}, {3, 4}, {5, 6}});
  auto step = compile([&] {
    const Tensor h = x * 2;
    const Tensor parts = (h[0] * h[2] + h[0] + h.unbind()[1]).sum();
    return grad(parts + (h * 10).sum(), {x})[0];
  });
  for (int i = 0; i < 2; ++i) CHECK_THAT(step(), Equals({{42, 46}, {22, 22}, {24, 28}}));
}

TEST_CASE("the work of a backward pass through n pieces is linear in n") {
  const int64_t dim = GENERATE(0, 1);
  const int order = GENERATE(1, 2, 3);
  const std::vector<Cut> cuts = all_cuts();
  for (size_t which = 0; which < cuts.size(); ++which) {
    CAPTURE(dim, order, which);
    const auto work = [&](int64_t n) {
      const Tensor x = ones(dim == 0 ? Dims{n, 4} : Dims{4, n}).requires_grad_();
      const Tensor h = x * 2;
      Tensor y = h.sum();
      for (const Tensor& piece : cuts[which](h, dim)) y = y + piece.exp().sum();
      return elements_produced([&] {
        for (int k = 1; k <= order; ++k) y = grad(y, {x}, {.create_graph = k < order})[0].sum();
      });
    };
    // For a + b n, three times the pieces are at most three times the work. For n^2, nine times.
    CHECK(work(24) <= 3 * work(8));
  }
}

TEST_CASE("the work of a backward pass through slices of fresh views is linear too") {
  using Piece = std::function<Tensor(In x, int64_t i)>;
  const Piece piece = GENERATE(values<Piece>({
      [](In x, int64_t i) { return x[0][i]; },
      [](In x, int64_t i) { return x.permute({1, 2, 0})[i]; },
      [](In x, int64_t i) { return x.flip(1).transpose(0, 1).narrow(0, i, 1); },
      [](In x, int64_t i) { return x.flatten()[i]; },
      [](In x, int64_t i) { return x.unsqueeze(0).expand({2, -1, -1, -1}).select(2, i); },
  }));
  const auto work = [&](int64_t n) {
    const Tensor x = rand({2, n, 3}).requires_grad_();
    Tensor loss = zeros({});
    Tensor wanted = zeros({x.numel()});
    for (int64_t i = 0; i < n; ++i) {
      loss = loss + piece(x, i).square().sum();
      const Tensor index = piece(arange(x.numel()).view(x.shape()), i).flatten();
      wanted = wanted.index_add(0, index, 2 * x.detach().flatten().index_select(0, index));
    }
    const int64_t elements = elements_produced([&] { loss.backward(); });
    CHECK_THAT(x.grad().flatten(), AllClose(wanted));
    return elements;
  };
  CHECK(work(40) < 5 * work(10));
}

TEST_CASE("a view that has a hook, or whose gradient is wanted, still gets that of its slices") {
  const Tensor x = leaf({{1, 2}, {3, 4}});
  const Tensor turned = x.t();
  const Tensor loss = turned[0].sum();
  CHECK_THAT(grad(loss, {turned}, {.retain_graph = true})[0], Equals({{1, 1}, {0, 0}}));
  turned.register_hook([](In dy) { return dy * 5; });
  loss.backward();
  CHECK_THAT(x.grad(), Equals({{5, 0}, {5, 0}}));
}
