// The run that the checkpoints in this folder are of. It has every kind of state: weights, moments,
// a schedule, dropout, a shuffle and a curve. The files depend on each number here.
#pragma once

#include "scratch.hpp"
#include "testing.hpp"

namespace wick::testing {

// `Curve` is data::Curve, or a stand-in for the tests that must pass without plots.
template <class Curve>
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
  Curve curve{"loss"};
  data::Checkpoint checkpoint;
};

// A run that stops after some steps and resumes must leave the file that an unbroken run does.
template <class Curve>
void check_resumes(const Scratch& scratch, int stop_after) {
  CAPTURE(stop_after);
  const auto run = [&](const std::string& name, uint64_t seed, int steps) {
    manual_seed(seed);
    Run<Curve> one(scratch.path(name));
    const bool resumed = one.checkpoint.resume();
    one.train_until(steps);
    one.checkpoint.save();
    return resumed;
  };

  CHECK_FALSE(run("unbroken", 1, 10));
  CHECK_FALSE(run("broken", 1, stop_after));
  CHECK(run("broken", 2, 10));  // another seed: nothing but the file may matter
  CHECK((scratch.read("broken") == scratch.read("unbroken")));
}

}  // namespace wick::testing
