// One list of cases that reaches every kernel of an instruction that the CPU has too. Those that
// only a GPU gets are in gpu_fusion_test.cpp.
//
// Without a GPU, the kernels that the cases need are compiled, which also proves that the host and
// each kernel agree on the size of its parameters. With one, they are checked against the CPU.
#include <functional>
#include <random>

#include "cuda_targets.hpp"
#include "testing.hpp"

namespace {

using Tensors = std::vector<Tensor>;
using cuda::kLongSum;

// Whole numbers in [low, high) on the current device. Their sums and products are exact in any
// order, and they have many ties. No kernel is needed to make them.
Tensor draw(const Dims& shape, DType dtype = DType::float32, int64_t low = -4, int64_t high = 5) {
  const detail::Override<Queue*> unseen(detail::modes.queue, nullptr);
  const Tensor values = randint(low, high, shape, {.device = Device::cpu()});
  return values.to(dtype).to(current_device());
}

Tensors run(Opcode opcode, Tensors outputs, const std::vector<Operand>& inputs,
            const Program* program = nullptr) {
  std::vector<Argument> ys(outputs.size());
  std::vector<Argument> xs(inputs.size());
  std::ranges::transform(outputs, ys.begin(), [](const Tensor& y) { return Argument(view_of(y)); });
  std::ranges::transform(inputs, xs.begin(), [](const Operand& x) {
    return x.is_tensor() ? Argument(view_of(x.tensor())) : Argument(x.scalar());
  });
  dispatch({opcode, ys, xs, program, compute_type(outputs[0].dtype())});
  return outputs;
}

// Every scalar op that exists for `dtype`, each on operands from 1 to 4, summed up.
Tensors every_scalar_op(DType dtype) {
  std::vector<Step> steps(2);
  const Expr a(steps, 0);
  const Expr b(steps, 1);
  Expr total = 0.5;
  for (size_t i = 0; i < kScalarOps.size(); ++i) {
    const ScalarOpInfo& row = kScalarOps[i];
    const auto op = static_cast<ScalarOp>(i);
    if (row.arity == 0 || is_reduction(op) || !row.accepts(kind_of(dtype))) continue;
    if (row.arity == 1) total = total + Expr::apply(op, {a});
    if (row.arity == 2) total = total + Expr::apply(op, {a, b});
    if (row.arity == 3) total = total + Expr::apply(op, {a, b, a});
  }
  const Program program = Program::from_results(steps, {&total, 1});
  return run(Opcode::elementwise, {empty({67}, {.dtype = dtype})}, {draw({67}, dtype, 1, 5), 3},
             &program);
}

// One program that reads every dtype, and two that between them write every dtype.
Tensors every_dtype() {
  std::vector<Operand> xs;
  Tensors ys;
  for (int i = 0; i < kDTypeCount; ++i) {
    xs.emplace_back(draw({19}, static_cast<DType>(i), 0, 5));
    ys.push_back(empty({19}, {.dtype = static_cast<DType>(i)}));
  }
  const Program sum = Program::of<kDTypeCount>([](auto... x) { return (x + ...); });
  const Program spread = Program::of<1>([](auto x) { return std::vector(kDTypeCount / 2, x); });
  const Tensor total = run(Opcode::elementwise, {empty({19})}, xs, &sum)[0];
  run(Opcode::elementwise, {ys.begin(), ys.begin() + kDTypeCount / 2}, {total}, &spread);
  run(Opcode::elementwise, {ys.begin() + kDTypeCount / 2, ys.end()}, {total}, &spread);
  return ys;
}

// More groups than one launch holds, some longer than a tile and some not aligned.
Tensors many_groups() {
  const Program step = Program::of<3>([](auto p, auto g, auto rate) { return p - rate * g; });
  Tensors parameters;
  std::vector<Operand> inputs;
  for (int64_t i = 0; i < 120; ++i) {
    const int64_t length = 1 + i * i % 2500;
    parameters.push_back(draw({length + 1}).narrow(0, i % 2, length));
    inputs.insert(inputs.end(), {parameters.back(), draw({length})});
  }
  inputs.emplace_back(0.5);
  return run(Opcode::foreach, parameters, inputs, &step);
}

// Bias and ReLU, keeping the value before the ReLU too.
Tensors layer(int64_t k) {
  const Program epilogue =
      Program::of<2>([](auto y, auto bias) { return std::array{maximum(y + bias, 0), y + bias}; });
  return run(Opcode::matmul, {empty({35, 18}), empty({35, 18})},
             {draw({35, k}), draw({18, k}).transpose(), draw({18})}, &epilogue);
}

Tensors matmuls(DType dtype, int64_t k) {
  const Tensor a = draw({3, 17, k}, dtype, -1, 2);
  const Tensor b = draw({3, 20, k}, dtype, -1, 2).transpose(1, 2);
  return {bmm(a, b), bmm_add(a, b, draw({20}, dtype)), bmm_add(a, b, draw({17, 20}, dtype)),
          bmm_add(a, b, draw({17, 1}, dtype))};
}

Tensors loss(int64_t rows, int64_t classes) {
  constexpr int64_t kIgnored = 1;
  return run(
      Opcode::cross_entropy, {empty({}), empty({rows, classes})},
      {draw({rows, classes}), draw({rows}, DType::int64, 0, classes), kIgnored, true, 0.1, true});
}

Tensors sorted(const Tensor& x, int64_t dim, bool descending) {
  const auto [values, indices] = x.sort(dim, descending);
  return {values, indices};
}

struct Case {
  const char* name;
  std::function<Tensors()> results;
};

std::vector<Case> cases() {
  using enum DType;
  return {
      {"float ops", [] { return every_scalar_op(float32); }},
      {"double ops", [] { return every_scalar_op(float64); }},
      {"integer ops", [] { return every_scalar_op(int64); }},
      {"complex ops", [] { return every_scalar_op(complex64); }},
      {"dtypes", every_dtype},
      {"strides",
       [] {
         return Tensors{draw({5, 6, 7}).permute({2, 0, 1}).flip(1) + draw({5, 1}),
                        draw({9, 13}).narrow(1, 1, 12) + draw({12})};
       }},
      {"foreach", many_groups},
      {"sums",
       [] {
         const Tensor x = draw({3, 70001});
         return Tensors{x.sum(),
                        x.sum(1),
                        x.sum(0),
                        x.view({70001, 3}).sum(0),
                        draw({0, 3}).sum(0),
                        draw({6, 5, 4, 3}, int8).sum({0, 2}),
                        draw({9, 5, 14}).sum({0, 2})};
       }},
      {"other reductions",
       [] {
         const Tensor x = draw({5, 40003}, float32, -20000, 20000);
         return Tensors{x.amax(1),
                        x.argmax(1),
                        x.argmax(0),
                        draw({999}, int16).argmin(),
                        draw({4, 9}, complex64).prod(1),
                        draw({64, 3}, bfloat16).mean(0)};
       }},
      {"softmax",
       [] {
         return Tensors{draw({3, 2051}).softmax(1), draw({70, 45}).softmax(0),
                        draw({2000, 10}).softmax(1), draw({4, 9}, float64).log_softmax(1)};
       }},
      {"a loss in one block", [] { return loss(128, 10); }},
      {"a loss in several blocks", [] { return loss(700, 10); }},
      {"a loss with its labels counted first", [] { return loss(9001, 11); }},
      {"a short sort", [] { return sorted(draw({7, 5}, float16), 0, true); }},
      {"a sort of two merges", [] { return sorted(draw({3, 777}), 1, false); }},
      {"a sort of three merges", [] { return sorted(draw({1025, 2}), 0, false); }},
      {"cumsum", [] { return Tensors{draw({2, 5000}).cumsum(1), draw({64, 3}).cumsum(0)}; }},
      {"indexing",
       [] {
         const Tensor index = draw({300}, int64, 0, 40);
         return Tensors{draw({40, 6}).index_select(0, index),
                        draw({40, 6}).index_add(0, index, draw({300, 6})),
                        draw({40, 6}).index_put_(index, draw({300, 6}))};
       }},
      {"a small layer", [] { return layer(70); }},
      {"a large layer", [] { return layer(kLongSum); }},
      {"integer matmuls", [] { return matmuls(int8, 300); }},
      {"small complex matmuls", [] { return matmuls(complex128, 5); }},
      {"complex matmuls", [] { return matmuls(complex64, kLongSum); }},
      {"bfloat16 matmuls", [] { return matmuls(bfloat16, kLongSum); }},
      {"double matmuls", [] { return matmuls(float64, kLongSum); }},
      {"matmuls of awkward views",
       [] {
         const Tensor a = draw({9, kLongSum + 1});
         const Tensor backwards = a.narrow(1, 0, kLongSum).flip(1).transpose();
         return Tensors{mm(a.narrow(1, 1, kLongSum), backwards), mm(draw({3, 0}), draw({0, 2}))};
       }},
      {"windows",
       [] {
         const Tensor x = draw({2, 4, 9, 8}).requires_grad_();
         const Tensor w = draw({6, 2, 3, 3}).requires_grad_();
         const Tensor y = nn::conv2d(x, w, {}, {.padding = 1, .groups = 2});
         return grad(nn::avg_pool2d(nn::max_pool2d(y, 2), 2).sum(), {x, w});
       }},
      {"a norm", [] { return Tensors{nn::group_norm(draw({5, 70}), 2)}; }},
      {"a transposing copy", [] { return Tensors{draw({40, 20}).transpose().contiguous()}; }},
      {"fills",
       [] {
         return Tensors{arange(300), rand({1027}), randn({1027}, {.dtype = float64}),
                        randint(0, 1000, {1027})};
       }},
  };
}

Tensors results_on(Device device, const Case& which) {
  const DeviceGuard guard(device);
  manual_seed(0);
  return which.results();
}

}  // namespace

TEST_CASE("every kind of kernel compiles", "[cuda]") {
  cuda::CallList list;
  for (const Case& each : cases()) {
    cuda::Lowering lowering(list);
    results_on(Device::cpu(), each);
    if (!lowering.has_declined) continue;
    const detail::Override<bool> by_definitions(detail::modes.fused, false);  // as a GPU would
    results_on(Device::cpu(), each);
  }
  CHECK(std::set(list.names.begin(), list.names.end()) ==
        std::set<std::string>{"Col2im",  "Check",  "CrossEntropy", "Cumsum", "Elementwise",
                              "Foreach", "Gather", "Im2col",       "Iota",   "MapReduce",
                              "Pool",    "Matmul", "Random",       "Reduce", "Scatter",
                              "Softmax", "Sort",   "Transpose",    "Unpool", "cuBLAS"});
  const std::vector<std::string> sources(list.sources.begin(), list.sources.end());
  for (const int architecture : {WICK_CUDA_ARCHITECTURES}) {
    CAPTURE(architecture);
    for (const std::string& image : cuda::compile_kernels(sources, architecture)) {
      CHECK(image.find("wick_") != std::string::npos);
    }
  }
}

TEST_CASE("a GPU newer than the toolkit gets PTX, and one too old an error", "[cuda]") {
  const DeviceGuard on_cpu(Device::cpu());
  cuda::CallList list;
  {
    cuda::Lowering lowering(list);
    ones({3});
  }
  const std::string& source = *list.sources.begin();
  CHECK(cuda::compile_kernel(source, 990).find(".entry wick_Elementwise") != std::string::npos);
  CHECK_THROWS_AS(cuda::compile_kernel(source, 20), DeviceError);
}

TEST_CASE("every kind of kernel agrees with the CPU", "[.gpu]") {
  for (const Case& each : cases()) {
    const Tensors expected = results_on(Device::cpu(), each);
    const Tensors actual = results_on(Device::cuda(), each);
    for (size_t i = 0; i < expected.size(); ++i) {
      CAPTURE(each.name, i);
      CHECK_THAT(actual[i], AllClose(expected[i], 2e-6));
    }
  }
}

// Whole numbers make every sum exact, so the results must be equal for any order of addition.
TEST_CASE("our matmul agrees with the CPU across the edges of its tiles and packets", "[.gpu]") {
  std::mt19937 random(0);
  const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
  const auto size = [&](int64_t limit) {
    const int64_t any = 1 + (below(limit) >> below(6));
    return below(2) == 0 ? any : (any + 3) / 4 * 4;
  };
  // A batch of matrices: perhaps transposed, and perhaps starting one element into each row.
  const auto matrices = [&](int64_t batch, int64_t rows, int64_t columns) {
    const bool is_transposed = below(2) == 0;
    if (is_transposed) std::swap(rows, columns);
    const Tensor padded = draw({batch, rows, columns + 4});
    const Tensor x = padded.narrow(2, below(4) == 0 ? 1 : 0, columns);
    return is_transposed ? x.transpose(1, 2) : x;
  };

  const DeviceGuard guard(Device::cuda());
  manual_seed(0);
  for (int trial = 0; trial < 120; ++trial) {
    const int64_t batch = 1 + below(3);
    const int64_t m = size(150);
    const int64_t k = size(600);
    const int64_t n = size(150);
    const Tensor a = matrices(batch, m, k);
    const Tensor b = matrices(batch, k, n);
    CAPTURE(trial, batch, m, k, n);
    CHECK_THAT(bmm(a, b), Equals(bmm(a.cpu(), b.cpu())));
  }
}
