// Line search: choosing the step length along a descent direction. See Nocedal and Wright,
// "Numerical Optimization", 3.5.
//
// With f(t) for the loss after a step of length t, a length is accepted if it meets the two *strong
// Wolfe conditions*:
//
//   sufficient decrease   f(t) <= f(0) + c1 t f'(0)
//   curvature             |f'(t)| <= c2 |f'(0)|
//
// The search lengthens the step until it overshoots. An acceptable length then lies between two
// trials, and the search narrows that bracket.
#pragma once

#include <algorithm>
#include <cmath>
#include <wick/tensor.hpp>

namespace wick::optim {

// One step length, with the loss, the gradient and the directional derivative f' at that point.
struct Trial {
  double length = 0;
  double loss = 0;
  Tensor gradient{};
  double derivative = 0;
};

// The minimum of the cubic that matches both trials' losses and derivatives, clamped between two
// bounds. If there is no minimum, as when a loss is NaN, it returns the midpoint of the bounds.
inline double cubic_minimum(const Trial& a, const Trial& b, double bound, double other_bound) {
  const double bend = a.derivative + b.derivative - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root =
      std::copysign(std::sqrt(bend * bend - a.derivative * b.derivative), b.length - a.length);
  const double length = b.length - (b.length - a.length) * (b.derivative + root - bend) /
                                       (b.derivative - a.derivative + 2 * root);
  if (std::isnan(length)) return (bound + other_bound) / 2;
  return std::clamp(length, std::min(bound, other_bound), std::max(bound, other_bound));
}

// `try_length` gives a Trial. The search gives up when its bracket is narrower than `resolution`,
// or after `most_trials`, and then returns the best trial so far, which may be `start`.
template <class Try>
Trial strong_wolfe(const Try& try_length, const Trial& start, double length, double resolution,
                   int64_t most_trials) {
  constexpr double kC1 = 1e-4;  // for sufficient decrease
  constexpr double kC2 = 0.9;   // for curvature
  Trial best = start;
  std::optional<Trial> beyond;  // the bracket's other end
  for (int64_t i = 0; i < most_trials; ++i) {
    const Trial trial = try_length(length);
    const Trial before = best;
    if (!(trial.loss <= start.loss + kC1 * length * start.derivative && trial.loss < best.loss)) {
      beyond = trial;
    } else if (std::fabs(trial.derivative) <= -kC2 * start.derivative) {
      return trial;
    } else {
      // If the loss rises from here onwards, then the minimum has been passed.
      if (trial.derivative * (beyond ? beyond->length - best.length : 1) >= 0) beyond = best;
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
