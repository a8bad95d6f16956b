// A variational autoencoder (Kingma and Welling, 2014) learns to draw new clothes.
//
// The model says how an image x comes about: draw a short latent code z from the standard normal
// p(z), and let a decoder turn it into pixels, p(x|z). We would like to maximise log p(x), but that
// is an integral over every z. So an encoder estimates which codes could have made x, as a normal
// q(z|x), and we maximise the evidence lower bound (ELBO), which is tight when q is the exact
// posterior p(z|x):
//
//   log p(x)  >=  E_q[log p(x|z)]  -  KL(q(z|x) || p(z))
//
// The first term rewards reconstructing an image from its code. The second keeps the codes near
// p(z), so that a z drawn from p(z), which came from no image, still decodes to a plausible image.
#include <CLI/CLI.hpp>
#include <iomanip>
#include <wick/wick.hpp>

using namespace wick;

namespace {

constexpr int64_t kPixels = 784, kHidden = 400, kCode = 20;

struct Vae : nn::Module {
  // Returns -ELBO, in nats, for each image of x, which is [batch, 784] with values from 0 to 1.
  Tensor forward(const Tensor& x) override {
    const Tensor h = encoder(x);
    const Tensor mu = mean(h);
    const Tensor log_var = log_variance(h);  // unlike a variance, its log may be any number

    // The reparameterisation trick. One sample from q estimates the expectation, but sampling has
    // no derivative with respect to mu and sigma. In z = mu + sigma * noise, all the randomness is
    // in the noise, so the gradient reaches the encoder through an ordinary multiply and add.
    const Tensor z = mu + (0.5 * log_var).exp() * randn_like(mu);

    // The decoder gives the logit of each pixel, so -log p(x|z) is a sum of binary cross-entropies.
    const Tensor redrawing =
        nn::binary_cross_entropy_with_logits(decoder(z), x, {.reduction = nn::Reduction::none});
    // From N(mu, sigma^2) to N(0, 1), the KL divergence is (mu^2 + sigma^2 - 1 - log sigma^2) / 2.
    const Tensor divergence = 0.5 * (mu * mu + log_var.exp() - 1 - log_var);
    return redrawing.sum(1) + divergence.sum(1);
  }

  // New images, [count, 1, 28, 28]. Sampling needs only the decoder.
  Tensor sample(int64_t count) {
    return decoder(randn({count, kCode})).sigmoid().view({count, 1, 28, 28});
  }

  nn::Sequential& encoder =
      add("encoder", nn::Sequential{nn::Linear(kPixels, kHidden), nn::ReLU()});
  nn::Linear& mean = add("mean", nn::Linear(kHidden, kCode));
  nn::Linear& log_variance = add("log_variance", nn::Linear(kHidden, kCode));
  nn::Sequential& decoder = add("decoder", nn::Sequential{nn::Linear(kCode, kHidden), nn::ReLU(),
                                                          nn::Linear(kHidden, kPixels)});
};

void run(const std::string& folder, int epochs, const std::string& picture) {
  require_writable(picture);  // before the training, not after it
  const auto [train, test] = data::fashion_mnist(folder);
  const data::TensorDataset images(train.x.flatten(1));  // the labels are not needed
  Vae vae;
  optim::Adam adam(vae.parameters(), {.lr = 1e-3});

  auto step = compile([&](const Tensor& x) {
    adam.zero_grad();
    Tensor loss = vae(x).mean();
    loss.backward();
    adam.step();
    return loss;
  });
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    auto batches = data::progress(images.batches(128, {.shuffle = true}),
                                  {.label = "epoch " + std::to_string(epoch)});
    for (auto [x] : batches) batches.show("loss", step(x));
  }

  const NoGradGuard no_grad;
  data::save_image(picture, vae.sample(64));
  std::cout << "wrote 64 samples to " << picture << "\ntest loss " << std::fixed
            << std::setprecision(1) << vae(test.x.flatten(1)).mean().item<double>() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  std::string device = "best";
  std::string folder = "/usr/share/datasets/fashion-mnist";
  std::string picture = "samples.png";
  int epochs = 10;
  uint64_t seed = 0;
  CLI::App app("Trains a variational autoencoder on Fashion-MNIST, and draws new images with it.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", device, "cpu, cuda, cuda:N, remote:HOST:PORT or best");
  app.add_option("--data", folder, "Folder with the IDX files of Fashion-MNIST or MNIST");
  app.add_option("--epochs", epochs, "Passes over the training images")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("--seed", seed, "For the first weights, the shuffling and the noise");
  app.add_option("--samples", picture, "The PNG file to write")->check([](const std::string& path) {
    return path.ends_with(".png") ? "" : "the name must end in .png";
  });
  CLI11_PARSE(app, argc, argv);

  manual_seed(seed);
  const DeviceGuard guard(Device::parse(device));
  run(folder, epochs, picture);
} catch (const std::exception& error) {
  std::cerr << "vae: " << error.what() << '\n';
  return 1;
}
