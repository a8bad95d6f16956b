// The models of six programs of pytorch/examples, for wick_models.cpp. torch_everyday.py has the
// same ones. Each is a module and a function that gives its loss on one fixed batch.
//
//   convnet:BATCH              mnist: two convolutions, with dropout
//   vae:BATCH                  vae: 784-400-20 and back
//   dcgan:WIDTH:BATCH          dcgan: both networks, on 64 x 64 images
//   superres:SIDE:BATCH        super_resolution: to three times the size
//   sine:LENGTH:BATCH          time_sequence_prediction: two LSTM cells in float64
//   words:VOCABULARY:WIDTH     word_language_model: two LSTM layers on 20 texts of 35 words
#pragma once

#include <wick/wick.hpp>

namespace bench {

using namespace wick;

struct Everyday {
  nn::Sequential parts;
  std::function<Tensor()> loss;
};

inline Everyday convnet(int64_t batch) {
  nn::Sequential net{
      nn::Conv2d(1, 32, 3), nn::ReLU(),        nn::Conv2d(32, 64, 3), nn::ReLU(),
      nn::MaxPool2d(2),     nn::Dropout(0.25), nn::Flatten(),         nn::Linear(9216, 128),
      nn::ReLU(),           nn::Dropout(0.5),  nn::Linear(128, 10),   nn::LogSoftmax(1)};
  return {net, [net, x = rand({batch, 1, 28, 28}), y = randint(0, 10, {batch})]() mutable {
            return nn::nll_loss(net(x), y);
          }};
}

inline Everyday vae(int64_t batch) {
  nn::Sequential encode{nn::Linear(784, 400), nn::ReLU(), nn::Linear(400, 40)};
  nn::Sequential decode{nn::Linear(20, 400), nn::ReLU(), nn::Linear(400, 784), nn::Sigmoid()};
  return {{encode, decode}, [=, x = rand({batch, 784})]() mutable {
            const std::vector<Tensor> halves = encode(x).chunk(2, 1);
            const Tensor& mean = halves[0];
            const Tensor& log_variance = halves[1];
            const Tensor z = mean + randn_like(mean) * (0.5 * log_variance).exp();
            return nn::binary_cross_entropy(decode(z), x, {.reduction = nn::Reduction::sum}) +
                   0.5 * (mean.square() + log_variance.exp() - 1 - log_variance).sum();
          }};
}

inline Everyday dcgan(int64_t width, int64_t batch) {
  const nn::ConvTranspose2dOptions doubling{.stride = 2, .padding = 1, .bias = false};
  const nn::Conv2dOptions halving{.stride = 2, .padding = 1, .bias = false};
  nn::Sequential paint{nn::ConvTranspose2d(100, 8 * width, 4, {.bias = false})};
  nn::Sequential judge{nn::Conv2d(3, width, 4, halving), nn::LeakyReLU(0.2)};
  for (int64_t n = 8 * width; n >= width; n /= 2) {
    paint.append(nn::Sequential{nn::BatchNorm2d(n), nn::ReLU(),
                                nn::ConvTranspose2d(n, n > width ? n / 2 : 3, 4, doubling)});
  }
  for (int64_t n = width; n < 8 * width; n *= 2) {
    judge.append(nn::Sequential{nn::Conv2d(n, 2 * n, 4, halving), nn::BatchNorm2d(2 * n),
                                nn::LeakyReLU(0.2)});
  }
  judge.append(nn::Sequential{nn::Conv2d(8 * width, 1, 4, {.bias = false}), nn::Sigmoid()});
  return {{paint, judge}, [=, real = rand({batch, 3, 64, 64})]() mutable {
            const auto miss = [&](const Tensor& images, double label) {
              const Tensor p = judge(images);
              return nn::binary_cross_entropy(p, full_like(p, label));
            };
            const Tensor fake = paint(randn({batch, 100, 1, 1})).tanh();
            return miss(real, 1) + miss(fake.detach(), 0) + miss(fake, 1);
          }};
}

inline Everyday superres(int64_t side, int64_t batch) {
  const nn::Conv2dOptions same{.padding = 1};
  nn::Sequential net{nn::Conv2d(1, 64, 5, {.padding = 2}), nn::ReLU(),
                     nn::Conv2d(64, 64, 3, same),          nn::ReLU(),
                     nn::Conv2d(64, 32, 3, same),          nn::ReLU(),
                     nn::Conv2d(32, 9, 3, same),           nn::PixelShuffle(3)};
  return {net,
          [net, x = rand({batch, 1, side, side}),
           y = rand({batch, 1, 3 * side, 3 * side})]() mutable { return nn::mse_loss(net(x), y); }};
}

inline Everyday sine(int64_t length, int64_t batch) {
  nn::LSTMCell first(1, 51);
  nn::LSTMCell second(51, 51);
  nn::Linear out(51, 1);
  const nn::Sequential parts{first, second, out};
  parts.to(DType::float64);
  return {parts, [=, x = rand({batch, length}, {DType::float64})]() mutable {
            nn::LSTMState a;
            nn::LSTMState b;
            std::vector<Tensor> predictions;
            for (const Tensor& now : x.split(1, 1)) {
              a = first(now, a);
              b = second(a.h, b);
              predictions.push_back(out(b.h));
            }
            return nn::mse_loss(cat(predictions, 1), x);
          }};
}

inline Everyday words(int64_t vocabulary, int64_t width) {
  nn::Sequential in{nn::Embedding(vocabulary, width), nn::Dropout(0.2)};
  nn::LSTM lstm(width, width, {.num_layers = 2, .dropout = 0.2});
  nn::Sequential out{nn::Dropout(0.2), nn::Linear(width, vocabulary), nn::LogSoftmax(1)};
  return {{in, lstm, out}, [=, text = randint(0, vocabulary, {36, 20})]() mutable {
            const Tensor features = lstm(in(text.narrow(0, 0, 35))).output.flatten(0, 1);
            return nn::nll_loss(out(features), text.narrow(0, 1, 35).flatten());
          }};
}

// Nothing, if `kind` is none of these. n(i) is the i-th number after it.
inline std::optional<Everyday> everyday_model(const std::string& kind,
                                              const std::function<int64_t(size_t)>& n) {
  if (kind == "convnet") return convnet(n(0));
  if (kind == "vae") return vae(n(0));
  if (kind == "dcgan") return dcgan(n(0), n(1));
  if (kind == "superres") return superres(n(0), n(1));
  if (kind == "sine") return sine(n(0), n(1));
  if (kind == "words") return words(n(0), n(1));
  return std::nullopt;
}

}  // namespace bench
