// Sampling class indices in proportion to their weights. It uses only uniform random numbers and
// ordinary ops, so the host never has to read a value back from the device.
#include <bit>
#include <wick/random.hpp>

#include "pointwise.hpp"

namespace wick {

namespace {

// A failed check may be reported long after the call, with only the op's name for context. So the
// explanation, `meaning`, is given as that name.
void require_probabilities(const char* meaning, const Tensor& p, const Tensor& used) {
  const detail::Override<const char*> name(detail::modes.op, meaning);
  check_range(Opcode::check_value, p, 0.0, 1.0, used);
}

// Inverse transform sampling: lay the probabilities end to end from 0 to 1, and find the interval
// in which a uniform draw falls. The index of that interval is the number of cumulative sums that
// are at most the draw. A binary search finds that number for all the draws at once, one bit at a
// time from the highest.
Tensor with_replacement(const Tensor& p, int64_t count) {
  const int64_t classes = p.size(1);
  const Tensor cdf = p.cumsum(1);
  const Tensor draws = rand({p.size(0), count}, options_of(p)) * cdf.narrow(1, -1, 1);
  // With few draws or few classes, comparing every pair takes far fewer instructions.
  if (count == 1 || classes <= 16) return (cdf.unsqueeze(1) <= draws.unsqueeze(2)).sum(2);

  Tensor passed = zeros(draws.shape(), {DType::int64, p.device()});
  for (auto bit = static_cast<int64_t>(std::bit_floor<uint64_t>(classes)); bit > 0; bit /= 2) {
    const Tensor next = minimum(passed + (bit - 1), classes - 1);
    passed = where(cdf.gather(1, next) <= draws, passed + bit, passed);
  }
  return passed;
}

// An exponential race: class i draws a random time from the exponential distribution of rate p[i],
// which is -ln(1 - u) / p[i] for a uniform u. Class i has the earliest time with probability p[i].
// That distribution is memoryless, so the same holds among the classes that remain. Sorting by
// time therefore gives a sample without replacement.
Tensor without_replacement(const Tensor& p, int64_t count) {
  const Tensor times = where(p > 0, -(-rand_like(p)).log1p() / p, INFINITY);
  const auto [earliest, indices] = times.topk(count, 1, /*largest=*/false);
  // A time is infinite, and this difference NaN, only if too few weights are positive.
  require_probabilities("multinomial, with fewer positive weights than draws", earliest - earliest,
                        indices);
  return indices;
}

}  // namespace

Tensor multinomial(const Tensor& weights, int64_t count, bool replacement) {
  const Op op("multinomial", weights);
  require_floating(weights);
  if (weights.dim() == 1) return op.result(multinomial(weights.unsqueeze(), count, replacement)[0]);
  if (weights.dim() != 2 || weights.size(1) == 0) {
    fail<ShapeError>("the weights must be [classes] or [rows, classes], not {}.", weights.shape());
  }
  if (count < 1 || (!replacement && count > weights.size(1))) {
    fail<ValueError>("cannot draw {} of {} classes{}.", count, weights.size(1),
                     count < 1 ? "" : " without replacement");
  }
  // A negative weight stays negative, and a row of zeros becomes NaN, so one check finds both.
  const Tensor wide = weights.detach().to(DType::float64);
  const Tensor p = wide / wide.abs().sum(1, true);
  require_probabilities("multinomial, with weights that are negative, not finite or all 0", p, p);
  return op.result(replacement || count == 1 ? with_replacement(p, count)
                                             : without_replacement(p, count));
}

}  // namespace wick
