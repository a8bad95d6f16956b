// Each fused op gives what its plain definition gives, in values and in two orders of derivative.
#include <sstream>

#include "backend.hpp"
#include "one_of.hpp"
#include "testing.hpp"

namespace {

using Function = std::function<Tensor(const Tensor&)>;

std::vector<Tensor> with_derivatives(const Function& function, const Tensor& at, bool fused) {
  const detail::Override<bool> choice(detail::modes.fused, fused);
  const Tensor x = at.detach().clone().requires_grad_();
  const Tensor y = function(x);
  const Tensor weights = arange(y.numel()).view(y.shape()).sin();
  const Tensor first = grad((y * weights).sum(), {x}, {.retain_graph = true})[0];
  const Tensor again = grad((y * weights).sum(), {x}, {.create_graph = true})[0];
  return {y, first, again, grad(again.square().sum(), {x})[0]};
}

std::string instructions_of(const Function& function, const Tensor& x, bool fused) {
  const detail::Override<bool> choice(detail::modes.fused, fused);
  const Trace trace({.instructions = true});
  function(x);
  return (std::ostringstream() << trace).str();
}

}  // namespace

TEST_CASE("a fused op agrees with its definition") {
  const auto [rows, columns] =
      GENERATE(table<int64_t, int64_t>({{1, 1}, {3, 7}, {5, 33}, {2, 300}}));
  manual_seed(columns);
  const Tensor labels = randint(0, columns, {rows});
  if (rows > 2) labels[1] = -100;
  const auto [opcode, function] = one_of<std::pair<Opcode, Function>>({
      {Opcode::softmax, [](const Tensor& x) { return x.softmax(1); }},
      {Opcode::softmax, [](const Tensor& x) { return x.softmax(0); }},
      {Opcode::log_softmax, [](const Tensor& x) { return x.log_softmax(-1); }},
      {Opcode::cross_entropy, [&](const Tensor& x) { return nn::cross_entropy(x, labels); }},
      {Opcode::cross_entropy,
       [&](const Tensor& x) { return nn::cross_entropy(x, labels, {.label_smoothing = 0.2}); }},
      {Opcode::cross_entropy,
       [&](const Tensor& x) {
         return nn::nll_loss(x.sin().slice(1, {.stop = 256}), labels.clamp({}, 255));
       }},
  });
  const Tensor x = 100 + 3 * randn({rows, columns});
  const std::string instruction = std::string(info(opcode).name) + " s";
  CAPTURE(rows, columns, instruction);

  REQUIRE(backend_for(current_device()).accepts(opcode));
  CHECK_THAT(instructions_of(function, x, true), Mentions(instruction));
  CHECK(instructions_of(function, x, false).find(instruction) == std::string::npos);
  const std::vector<Tensor> fused = with_derivatives(function, x, true);
  const std::vector<Tensor> plain = with_derivatives(function, x, false);
  for (size_t i = 0; i < fused.size(); ++i) CHECK_THAT(fused[i], AllClose(plain[i], 2e-5));
}

TEST_CASE("the definitions keep the kernels' dtypes, and their answers for infinities") {
  const Tensor x = tensor({{0.0, -kInf, 1.0}, {-kInf, -kInf, -kInf}, {kInf, 0.0, 0.0}});
  const auto results = [&](bool fused) {
    const detail::Override<bool> choice(detail::modes.fused, fused);
    const Tensor narrow = x.to(DType::bfloat16);
    return std::vector{x.softmax(1), x.log_softmax(1), narrow.softmax(1), ones({}).softmax(0),
                       ones({2, 0}).log_softmax(1)};
  };
  const std::vector<Tensor> fused = results(true);
  const std::vector<Tensor> plain = results(false);
  for (size_t i = 0; i < fused.size(); ++i) {
    CHECK(fused[i].dtype() == plain[i].dtype());
    CHECK_THAT(fused[i], AllClose(plain[i]));
  }
}
