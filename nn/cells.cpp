// The gates, each as one formula going forward and one going back. cells.hpp has the idea.
//
// In ordinary ops a step would be a dozen instructions and as many nodes, on tensors so small that
// those cost more than the arithmetic.
#include "cells.hpp"

#include "pointwise.hpp"

namespace wick::nn {

namespace {

// `fused` (ops/pointwise.hpp), for a formula with several results. Its operands are matrices of one
// shape. The results come in `groups`, each of which lies side by side in one tensor.
template <class Formula, class... Operands>
std::vector<Tensor> several(std::initializer_list<int64_t> groups, Formula formula,
                            const Operands&... operands) {
  std::vector<Tensor> joined;
  if ((detail::is_tracked(operands) || ...)) {
    const auto results = formula(operands...);
    for (auto next = results.begin(); const int64_t count : groups) {
      joined.push_back(cat(std::vector<Tensor>(next, next + count), 1));
      next += count;
    }
    return joined;
  }
  const std::array inputs = {argument(operands)...};
  const DType dtype = result_type(inputs);
  const Dims& shape = inputs[0].view->shape();
  detail::PooledVector<View> places;
  for (const int64_t count : groups) {
    const View& y = view_of(joined.emplace_back(
        make_tensor({shape[0], count * shape[1]}, dtype, common_device(inputs))));
    for (int64_t i = 0; i < count; ++i)
      places.push_back(y.with({shape, y.layout.strides, i * shape[1]}));
  }
  map_into(Program::cached<sizeof...(Operands)>(formula), dtype,
           detail::PooledVector<Argument>(places.begin(), places.end()), inputs);
  return joined;
}

// The dy * s (1 - s) of a gate s = sigmoid(z).
auto through_gate(auto dy, auto s) { return dy * s * (1 - s); }

}  // namespace

// z holds four parts, which become the input gate i, the forget gate f, a candidate g and the
// output gate o. Then
//
//   c' = f c + i g        h' = o tanh(c')
//
// The backward formula works the gates out again, which is quicker than to save and load them.
LSTMState lstm_gates(const Tensor& z, const Tensor& c) {
  const Op op("lstm_gates", z, c);
  const auto forward = [](auto zi, auto zf, auto zg, auto zo, auto old) {
    const auto cell = zf.sigmoid() * old + zi.sigmoid() * zg.tanh();
    return std::array{zo.sigmoid() * cell.tanh(), cell};
  };
  const auto rule = [](const BackwardContext& context, const Tensor& z, const Tensor& c) {
    const auto backward = [](auto dh, auto dc, auto zi, auto zf, auto zg, auto zo, auto old) {
      const auto i = zi.sigmoid();
      const auto f = zf.sigmoid();
      const auto g = zg.tanh();
      const auto o = zo.sigmoid();
      const auto shown = (f * old + i * g).tanh();
      const auto d = dc + dh * o * (1 - shown * shown);  // c' counts directly, and by way of h'
      return std::array{through_gate(d * g, i), through_gate(d * old, f), d * i * (1 - g * g),
                        through_gate(dh * shown, o), d * f};
    };
    const std::vector<Tensor> parts = z.chunk(4, 1);
    return several({4, 1}, backward, context.grad_output(0), context.grad_output(1), parts[0],
                   parts[1], parts[2], parts[3], c);
  };
  const std::vector<Tensor> parts = z.detach().chunk(4, 1);
  const std::vector<Tensor> next =
      op.record(several({1, 1}, forward, parts[0], parts[1], parts[2], parts[3], c.detach()),
                wrt_all({z, c}, rule, z, c));
  return {next[0], next[1]};
}

// Each projection holds three parts. The first two make the reset gate r and the update gate u.
// Then
//
//   n = tanh(x_n + r h_n)        h' = (1 - u) n + u h
Tensor gru_gates(const Tensor& from_x, const Tensor& from_h, const Tensor& h) {
  const Op op("gru_gates", from_x, from_h, h);
  const auto forward = [](auto xr, auto xu, auto xn, auto hr, auto hu, auto hn, auto old) {
    const auto n = (xn + (xr + hr).sigmoid() * hn).tanh();
    return std::array{n + (xu + hu).sigmoid() * (old - n)};
  };
  const auto rule = [](const BackwardContext& context, const Tensor& from_x, const Tensor& from_h,
                       const Tensor& h) {
    const auto backward = [](auto dy, auto xr, auto xu, auto xn, auto hr, auto hu, auto hn,
                             auto old) {
      const auto r = (xr + hr).sigmoid();
      const auto u = (xu + hu).sigmoid();
      const auto n = (xn + r * hn).tanh();
      const auto d = dy * (1 - u) * (1 - n * n);  // with respect to what is inside the tanh
      const auto dr = through_gate(d * hn, r);
      const auto du = through_gate(dy * (old - n), u);
      return std::array{dr, du, d, dr, du, d * r, dy * u};
    };
    const std::vector<Tensor> a = from_x.chunk(3, 1);
    const std::vector<Tensor> b = from_h.chunk(3, 1);
    return several({3, 3, 1}, backward, context.grad_output(), a[0], a[1], a[2], b[0], b[1], b[2],
                   h);
  };
  const std::vector<Tensor> a = from_x.detach().chunk(3, 1);
  const std::vector<Tensor> b = from_h.detach().chunk(3, 1);
  return op.record(several({1}, forward, a[0], a[1], a[2], b[0], b[1], b[2], h.detach())[0],
                   wrt_all({from_x, from_h, h}, rule, from_x, from_h, h));
}

}  // namespace wick::nn
