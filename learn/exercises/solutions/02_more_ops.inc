// The derivative is the result itself, so the backward function saves that.
Value exp(const Value& x) {
  const double y = std::exp(x.number);
  return record("exp", y, {wrt(x, [y](double dy) { return dy * y; })});
}

// -a / b^2 is -y / b.
Value operator/(const Value& a, const Value& b) {
  const double divisor = b.number;
  const double y = a.number / divisor;
  return record("div", y,
                {wrt(a, [divisor](double dy) { return dy / divisor; }),
                 wrt(b, [y, divisor](double dy) { return dy * -y / divisor; })});
}
