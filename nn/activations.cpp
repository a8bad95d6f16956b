// Activations beyond relu, tanh and sigmoid. Each is one formula, and so is its derivative.
//
// Composed of ordinary ops, GELU would make five passes over memory and leave as many tensors on
// the tape. As a formula it makes one pass forward and one backward, and saves only x.
#include <numbers>
#include <wick/functional.hpp>

#include "pointwise.hpp"

namespace wick::nn {

namespace {

// y = formula(x, settings...), and dx = backward(dy, x, settings...).
template <class Formula, class Backward, class... Settings>
Tensor activation(const char* name, const Tensor& x, Formula formula, Backward backward,
                  Settings... settings) {
  const Op op(name, x);
  require_floating(x);
  return op.record(evaluate(formula, x.dtype(), x, Operand(settings)...),
                   wrt(x, fused(backward), x, Operand(settings)...));
}

// GELU and SiLU are x * gate(x), for a gate that rises from 0 to 1. At x = -inf that is -inf * 0,
// or NaN, so they use weigh(w, x): w * x, but 0 wherever w is 0.

// The gate is Φ(x), the standard normal CDF. With φ for its density, y' = Φ(x) + x φ(x).
auto normal_gate(auto x) { return 0.5 + 0.5 * (x * (1 / std::numbers::sqrt2)).erf(); }

Tensor exact_gelu(const Tensor& x) {
  return activation(
      "gelu", x, [](auto v) { return weigh(normal_gate(v), v); },
      [](auto dy, auto v) {
        const auto density =
            (-0.5 * v * v).exp() * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
        return weigh(dy, normal_gate(v) + weigh(density, v));
      });
}

// Φ(x) ≈ (1 + tanh u) / 2 = sigmoid(2u), where u = sqrt(2/π) (x + 0.044715 x^3).
// With s for that gate, y' = s + x s (1 - s) 2u'.
constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubic = kLinear * 0.044715;
auto cubic_gate(auto x) { return (x * (kLinear + kCubic * (x * x))).sigmoid(); }

Tensor tanh_gelu(const Tensor& x) {
  return activation(
      "gelu", x, [](auto v) { return weigh(cubic_gate(v), v); },
      [](auto dy, auto v) {
        const auto s = cubic_gate(v);
        return weigh(dy, s + weigh(s * (1 - s), v * (kLinear + 3 * kCubic * (v * v))));
      });
}

}  // namespace

Tensor gelu(const Tensor& x, Approximate approximate) {
  return approximate == Approximate::tanh ? tanh_gelu(x) : exact_gelu(x);
}

// The gate is s = sigmoid(x). So y' = s + x s (1 - s).
Tensor silu(const Tensor& x) {
  return activation(
      "silu", x, [](auto v) { return weigh(v.sigmoid(), v); },
      [](auto dy, auto v) {
        const auto s = v.sigmoid();
        return weigh(dy, s + weigh(s * (1 - s), v));
      });
}

// y' is 1 above 0 and the negative slope elsewhere, so an inactive unit still learns a little.
Tensor leaky_relu(const Tensor& x, double negative_slope) {
  return activation(
      "leaky_relu", x, [](auto v, auto slope) { return where(v > 0, v, v * slope); },
      [](auto dy, auto v, auto slope) { return where(v > 0, dy, dy * slope); }, negative_slope);
}

// y = ln(1 + e^z) / β with z = βx, and y' = sigmoid(z). Written as max(z, 0) + ln(1 + e^-|z|), the
// exponential cannot overflow. Past the threshold, y is taken to be x.
Tensor softplus(const Tensor& x, double beta, double threshold) {
  const auto formula = [](auto v, auto b, auto limit) {
    const auto z = v * b;
    return where(z > limit, v, (maximum(z, 0) + (-z.abs()).exp().log1p()) / b);
  };
  const auto backward = [](auto dy, auto v, auto b, auto limit) {
    return where(v * b > limit, dy, weigh(dy, (v * b).sigmoid()));
  };
  return activation("softplus", x, formula, backward, beta, threshold);
}

// Below 0, y = α (e^x - 1), which levels off at -α. There y' = α e^x.
Tensor elu(const Tensor& x, double alpha) {
  return activation(
      "elu", x, [](auto v, auto a) { return where(v > 0, v, a * v.expm1()); },
      [](auto dy, auto v, auto a) { return where(v > 0, dy, weigh(dy, a * v.exp())); }, alpha);
}

// ln sigmoid(x) = -softplus(-x), written in the same way. y' = sigmoid(-x).
Tensor logsigmoid(const Tensor& x) {
  return activation(
      "logsigmoid", x, [](auto v) { return minimum(v, 0) - (-v.abs()).exp().log1p(); },
      [](auto dy, auto v) { return weigh(dy, (-v).sigmoid()); });
}

// The gated linear unit. x is split into halves a and b, and the gate is s = sigmoid(b):
//
//   y = a s        da = dy s        db = dy a s (1 - s)
Tensor glu(const Tensor& x, Dim dim) {
  const Op op("glu", x);
  require_floating(x);
  if (x.dim() == 0 || x.size(dim.value) % 2 != 0) {
    fail<ShapeError>("dimension {} of {} has no two equal halves.", dim.value, x.shape());
  }
  const auto half_of = [d = dim.value](const Tensor& t, int64_t which) {
    return t.narrow(d, which * t.size(d) / 2, t.size(d) / 2);
  };
  static constexpr auto times_gate = [](auto a, auto b) { return a * b.sigmoid(); };
  const auto backward = [half_of, d = dim.value](const Tensor& dy, const Tensor& input) {
    const auto grad_b = [](auto g, auto a, auto b) {
      const auto s = b.sigmoid();
      return weigh(g, a * s * (1 - s));
    };
    const Tensor a = half_of(input, 0);
    const Tensor b = half_of(input, 1);
    return cat({fused(times_gate)(dy, b), fused(grad_b)(dy, a, b)}, d);
  };
  const Tensor values = x.detach();
  return op.record(evaluate(times_gate, x.dtype(), half_of(values, 0), half_of(values, 1)),
                   wrt(x, backward, x));
}

}  // namespace wick::nn
