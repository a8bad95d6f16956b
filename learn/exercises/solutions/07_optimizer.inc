class Lion : public optim::Optimizer {
 public:
  Lion(const std::vector<Parameter>& parameters, double rate) {
    add_group(parameters, rate, {"mean"});
  }

 private:
  // With one tensor of state, each parameter has three entries in `tensors`.
  void update(size_t group, int64_t /*step*/, std::span<const Tensor> tensors) override {
    for (size_t i = 0; i < tensors.size(); i += 3) {
      const Tensor& p = tensors[i];
      const Tensor& m = tensors[i + 1];
      const Tensor& g = tensors[i + 2];
      p -= lr(group) * (0.9 * m + 0.1 * g).sign();
      m.copy_(0.99 * m + 0.01 * g);
    }
  }
};
