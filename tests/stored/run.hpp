// The run that the checkpoints in this folder are of. It has every kind of state: weights, moments,
// a schedule, dropout, a shuffle and a curve. The files depend on each number here.
#pragma once

#include <wick/wick.hpp>

namespace wick::testing {

struct Run {
  explicit Run(const std::string& path)
      : checkpoint(path, {{"model", net},
                          {"optimizer", adam},
                          {"schedule", schedule},
                          {"position", position},
                          {"curve", curve}}) {}

  void train_until(int64_t steps) {
    const data::Dataset train{linspace(-1, 1, 28).view({14, 2}), arange(14) % 3};
    while (curve.steps() < steps) {
      for (auto [x, y] : train.batches(4, {.shuffle = true, .position = &position})) {
        adam.zero_grad();
        const Tensor loss = nn::cross_entropy(net(x), y);
        loss.backward();
        adam.step();
        schedule.step();
        curve.add(loss);
        if (curve.steps() == steps) break;
      }
    }
  }

  nn::Sequential net{nn::Linear(2, 8), nn::Dropout(0.5), nn::Linear(8, 3)};
  optim::Adam adam{net.parameters(), {.lr = 0.1}};
  optim::CosineAnnealingLR schedule{adam, {.T_max = 1000}};
  data::Position position;
  data::Curve curve{"loss"};
  data::Checkpoint checkpoint;
};

}  // namespace wick::testing
