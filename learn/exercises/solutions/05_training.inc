struct Net : nn::Module {
  nn::Linear& hidden = add("hidden", nn::Linear(1, 8));
  nn::Linear& out = add("out", nn::Linear(8, 1));

  Tensor forward(const Tensor& x) override { return out(hidden(x).tanh()); }
};

Tensor train_step(nn::Module& net, optim::Optimizer& optimizer, const Tensor& x, const Tensor& y) {
  optimizer.zero_grad();  // or `backward` would add this step's gradients to the last step's
  Tensor loss = nn::mse_loss(net(x), y);
  loss.backward();
  optimizer.step();
  return loss;
}
