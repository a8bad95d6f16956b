// Both backward functions compute the sigmoid again, which is cheaper than a store and a load.
Tensor gate(const Tensor& a, const Tensor& b) {
  const Op op("gate", a, b);
  const auto formula = [](auto p, auto q) { return p * p.sigmoid() * q; };
  // By the product rule, the derivative of p s is s + p s (1 - s).
  const auto for_a = [](auto dy, auto p, auto q) {
    const auto s = p.sigmoid();
    return dy * q * (s + p * s * (1 - s));
  };
  const auto for_b = [](auto dy, auto p) { return dy * p * p.sigmoid(); };
  return op.record(evaluate(formula, a.dtype(), a, b), wrt(a, fused(for_a), a, b),
                   wrt(b, fused(for_b), a));
}
