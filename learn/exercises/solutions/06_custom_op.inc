// x is saved through `wrt`, and not captured, so the tape notices a later write to x.
Tensor softplus(const Tensor& x) {
  const auto forward = [&] { return x.relu() + (-x.abs()).exp().log1p(); };
  const auto backward = [](const Tensor& dy, const Tensor& input) { return dy * input.sigmoid(); };
  return custom_function("softplus", forward, wrt(x, backward, x));
}
