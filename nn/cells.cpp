// The gates of an LSTM and a GRU, each as one forward formula and one backward formula. cells.hpp
// explains what gates are for.
//
// In ordinary ops, a step would be a dozen instructions and as many tape nodes, on tensors so small
// that this overhead costs more than the arithmetic.
#include "cells.hpp"

#include "pointwise.hpp"

namespace wick::nn {

namespace {

// Like `fused` (ops/pointwise.hpp), for a formula with several results. The operands are matrices
// of one shape. `groups` says how many results are concatenated into each returned tensor: {4, 1}
// puts the first four side by side in one tensor, and the fifth in another.
template <class Formula, class... Operands>
std::vector<Tensor> fused_many(std::initializer_list<int64_t> groups, Formula formula,
                               const Operands&... operands) {
  std::vector<Tensor> packed;
  if ((detail::is_tracked(operands) || ...)) {
    const auto results = formula(operands...);
    for (auto next = results.begin(); const int64_t count : groups) {
      packed.push_back(cat(std::vector<Tensor>(next, next + count), 1));
      next += count;
    }
    return packed;
  }
  const std::array inputs = {argument(operands)...};
  const DType dtype = result_type(inputs);
  const Dims& shape = inputs[0].view->shape();
  detail::PooledVector<View> targets;
  for (const int64_t count : groups) {
    const View& y = view_of(packed.emplace_back(
        make_tensor({shape[0], count * shape[1]}, dtype, common_device(inputs))));
    for (int64_t i = 0; i < count; ++i)
      targets.push_back(y.with({shape, y.layout.strides, i * shape[1]}));
  }
  map_into(Program::cached<sizeof...(Operands)>(formula), dtype,
           detail::PooledVector<Argument>(targets.begin(), targets.end()), inputs);
  return packed;
}

// The gradient with respect to z of a gate s = sigmoid(z).
auto through_gate(auto dy, auto s) { return dy * s * (1 - s); }

}  // namespace

// z holds four pre-activations. Sigmoids turn three of them into the input gate i, the forget gate
// f and the output gate o, and tanh turns the other into a candidate g. The next c and h are
//
//   c' = f c + i g        h' = o tanh(c')
//
// The backward formula recomputes the gates, which is faster than saving and loading them.
LSTMState lstm_gates(const Tensor& z, const Tensor& c) {
  const Op op("lstm_gates", z, c);
  const auto forward = [](auto zi, auto zf, auto zg, auto zo, auto old) {
    const auto cell = zf.sigmoid() * old + zi.sigmoid() * zg.tanh();
    return std::array{zo.sigmoid() * cell.tanh(), cell};
  };
  const auto backward = [](const BackwardContext& context, const Tensor& z, const Tensor& c) {
    const auto formula = [](auto dh, auto dc, auto zi, auto zf, auto zg, auto zo, auto old) {
      const auto i = zi.sigmoid();
      const auto f = zf.sigmoid();
      const auto g = zg.tanh();
      const auto o = zo.sigmoid();
      const auto tanh_c = (f * old + i * g).tanh();
      const auto d = dc + dh * o * (1 - tanh_c * tanh_c);  // c' is a result, and also feeds h'
      return std::array{through_gate(d * g, i), through_gate(d * old, f), d * i * (1 - g * g),
                        through_gate(dh * tanh_c, o), d * f};
    };
    const std::vector<Tensor> parts = z.chunk(4, 1);
    return fused_many({4, 1}, formula, context.grad_output(0), context.grad_output(1), parts[0],
                      parts[1], parts[2], parts[3], c);
  };
  const std::vector<Tensor> parts = z.detach().chunk(4, 1);
  const std::vector<Tensor> next =
      op.record(fused_many({1, 1}, forward, parts[0], parts[1], parts[2], parts[3], c.detach()),
                wrt_all({z, c}, backward, z, c));
  return {next[0], next[1]};
}

// Each projection holds three parts. The first two give the reset gate r = sigmoid(x_r + h_r) and
// the update gate u = sigmoid(x_u + h_u). The candidate n and the next h are
//
//   n = tanh(x_n + r h_n)        h' = (1 - u) n + u h
Tensor gru_gates(const Tensor& from_x, const Tensor& from_h, const Tensor& h) {
  const Op op("gru_gates", from_x, from_h, h);
  const auto forward = [](auto xr, auto xu, auto xn, auto hr, auto hu, auto hn, auto old) {
    const auto n = (xn + (xr + hr).sigmoid() * hn).tanh();
    return std::array{n + (xu + hu).sigmoid() * (old - n)};
  };
  const auto backward = [](const BackwardContext& context, const Tensor& from_x,
                           const Tensor& from_h, const Tensor& h) {
    const auto formula = [](auto dy, auto xr, auto xu, auto xn, auto hr, auto hu, auto hn,
                            auto old) {
      const auto r = (xr + hr).sigmoid();
      const auto u = (xu + hu).sigmoid();
      const auto n = (xn + r * hn).tanh();
      const auto d = dy * (1 - u) * (1 - n * n);  // the gradient of the tanh's argument
      const auto dr = through_gate(d * hn, r);
      const auto du = through_gate(dy * (old - n), u);
      return std::array{dr, du, d, dr, du, d * r, dy * u};
    };
    const std::vector<Tensor> a = from_x.chunk(3, 1);
    const std::vector<Tensor> b = from_h.chunk(3, 1);
    return fused_many({3, 3, 1}, formula, context.grad_output(), a[0], a[1], a[2], b[0], b[1], b[2],
                      h);
  };
  const std::vector<Tensor> a = from_x.detach().chunk(3, 1);
  const std::vector<Tensor> b = from_h.detach().chunk(3, 1);
  return op.record(fused_many({1}, forward, a[0], a[1], a[2], b[0], b[1], b[2], h.detach())[0],
                   wrt_all({from_x, from_h, h}, backward, from_x, from_h, h));
}

}  // namespace wick::nn
