// How far to go in a direction that leads downhill (Nocedal and Wright, "Numerical
// Optimization", 3.5).
//
// A length is good enough if it meets the two "strong Wolfe" conditions: the loss has fallen by a
// small share of what the slope at the start promised, and the slope has flattened. The search
// lengthens the move until it overshoots. A good length then lies between two trials, and it
// narrows that bracket.
#pragma once

#include <algorithm>
#include <cmath>
#include <wick/tensor.hpp>

namespace wick::optim {

// The loss after a move of this length, its gradient there, and its slope along the direction.
struct Trial {
  double length = 0;
  double loss = 0;
  Tensor gradient{};
  double slope = 0;
};

// The minimum of the cubic that has both trials' losses and slopes, kept between two bounds. If
// there is none, as when a loss is NaN, it gives their middle.
inline double cubic_minimum(const Trial& a, const Trial& b, double bound, double other_bound) {
  const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root =
      std::copysign(std::sqrt(bend * bend - a.slope * b.slope), b.length - a.length);
  const double length =
      b.length - (b.length - a.length) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  if (std::isnan(length)) return (bound + other_bound) / 2;
  return std::clamp(length, std::min(bound, other_bound), std::max(bound, other_bound));
}

// `try_length` gives a Trial. The search gives up when its bracket is narrower than `resolution`,
// or after `most_trials`, and then returns the best trial so far, which may be `start`.
template <class Try>
Trial strong_wolfe(const Try& try_length, const Trial& start, double length, double resolution,
                   int64_t most_trials) {
  constexpr double kFall = 1e-4;
  constexpr double kFlatten = 0.9;
  Trial best = start;
  std::optional<Trial> beyond;  // the bracket's other end
  for (int64_t i = 0; i < most_trials; ++i) {
    const Trial trial = try_length(length);
    const Trial before = best;
    if (!(trial.loss <= start.loss + kFall * length * start.slope && trial.loss < best.loss)) {
      beyond = trial;
    } else if (std::fabs(trial.slope) <= -kFlatten * start.slope) {
      return trial;
    } else {
      // If the loss rises from here onwards, then the minimum has been passed.
      if (trial.slope * (beyond ? beyond->length - best.length : 1) >= 0) beyond = best;
      best = trial;
    }

    if (!beyond) {
      length = cubic_minimum(before, best, 1.1 * length, 10 * length);
      continue;
    }
    const double span = beyond->length - best.length;
    if (std::fabs(span) < resolution) break;
    length = cubic_minimum(best, *beyond, best.length + 0.1 * span, best.length + 0.9 * span);
  }
  return best;
}

}  // namespace wick::optim
