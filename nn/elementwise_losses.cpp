// Losses that compare each prediction with one target. Class losses are in class_losses.cpp.
//
// The losses differ in their derivative, which says how strongly an error e moves the model:
//
//           loss                derivative
//   mse     e^2                 2e                 an outlier outweighs everything else
//   l1      |e|                 sign(e)            every error counts equally, however small
//   huber   e^2 / 2, then |e|   e, clamped to ±δ   like mse near the target, and like l1 far away
#include <wick/functional.hpp>
#include <wick/losses.hpp>

#include "reduce.hpp"

namespace wick::nn {

namespace {

// Returns the dtype of the loss.
DType check_pair(const Tensor& input, const Tensor& target) {
  require_floating(input, "The prediction comes first, and the target second.");
  if (is_complex(target.dtype()))
    fail<DTypeError>("the target must be real, not {}.", target.dtype());
  if (input.shape() != target.shape()) {
    fail<ShapeError>("the input is {} but the target is {}.{}", input.shape(), target.shape(),
                     input.numel() == target.numel() ? " Reshape one to match the other." : "");
  }
  return result_type_of(input, target);
}

Tensor reduced(const Tensor& losses, Reduction reduction, DType dtype) {
  if (reduction == Reduction::none) return narrowed(losses, dtype);
  if (reduction == Reduction::mean) return narrowed(losses.mean(), dtype);
  const bool is_by_batch = reduction == Reduction::batchmean && losses.dim() > 0;
  return narrowed(is_by_batch ? losses.sum() / losses.size(0) : losses.sum(), dtype);
}

// A loss that depends only on the error e = input - target, given as loss(e, setting) and its
// derivative. The target's gradient is the input's, negated. Composed as
// (input - target).square().mean(), the backward pass would be three ops. With the mean's 1/n
// folded into the derivative, it is one instruction.
template <class Loss, class Derivative>
Tensor error_loss(const char* name, const Tensor& input, const Tensor& target, Reduction reduction,
                  Loss, Derivative, const Operand& setting = 0) {
  const Op op(name, input, target);
  const DType dtype = check_pair(input, target);
  if (reduction == Reduction::batchmean) {
    const Tensor each =
        error_loss(name, widened(input), target, Reduction::none, Loss(), Derivative(), setting);
    return op.result(reduced(each, reduction, dtype));
  }
  const auto formula = [](auto x, auto t, auto s) { return Loss()(x - t, s); };
  const DType result = accumulated_type(dtype);
  Tensor y = evaluate(formula, reduction == Reduction::none ? result : compute_type(dtype), input,
                      target, setting);
  if (reduction != Reduction::none) {
    const Opcode opcode = reduction == Reduction::mean ? Opcode::mean : Opcode::sum;
    y = reduce(opcode, y, ReducedShape(y, y.all_dims(), false), result);
  }

  const double scale = reduction == Reduction::mean ? 1 / static_cast<double>(input.numel()) : 1;
  const auto backward = fused([](auto dy, auto x, auto t, auto s, auto factor) {
    return weigh(dy, factor * Derivative()(x - t, s));
  });
  return op.record(y, wrt(input, backward, input, target, setting, Operand(scale)),
                   wrt(target, backward, input, target, setting, Operand(-scale)));
}

Tensor weighted(const Tensor& losses, const Tensor& weight) {
  if (!weight.defined()) return losses;
  if (!broadcasts_to(weight.shape(), losses.shape())) {
    fail<ShapeError>("a weight of {} does not broadcast to the input {}.", weight.shape(),
                     losses.shape());
  }
  return weigh(weight, losses);
}

// ln p and ln(1 - p), each clamped to at least -100.
auto log_yes(auto p) { return maximum(p.log(), -100); }
auto log_no(auto p) { return maximum((-p).log1p(), -100); }

// softplus(z), where z is x or -x. The two share the costly term, so a program computes it once.
Expr softplus_of(Expr x, Expr z) { return maximum(z, 0) + (-x.abs()).exp().log1p(); }
Tensor softplus_of(const Tensor& /*x*/, const Tensor& z) { return softplus(z, 1, INFINITY); }

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return error_loss(
      "mse_loss", input, target, options.reduction, [](auto e, auto) { return e * e; },
      [](auto e, auto) { return 2 * e; });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return error_loss(
      "l1_loss", input, target, options.reduction, [](auto e, auto) { return e.abs(); },
      [](auto e, auto) { return e.sign(); });
}

// A parabola within δ of the target and a line beyond, so the derivative is e, clamped to ±δ.
// With c = min(|e|, δ), both e^2 / 2 and δ (|e| - δ / 2) are c (|e| - c / 2).
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberOptions& options) {
  if (!(options.delta > 0))
    fail<ValueError>("huber_loss: delta must be positive, not {}.", options.delta);
  return error_loss(
      "huber_loss", input, target, options.reduction,
      [](auto e, auto delta) {
        const auto c = where(e.abs() < delta, e.abs(), delta);
        return c * (e.abs() - 0.5 * c);
      },
      [](auto e, auto delta) { return where(e.abs() > delta, delta * e.sign(), e); },
      options.delta);
}

// loss = -t ln p - (1 - t) ln(1 - p), with the derivatives
//
//   with respect to p:  -t / p + (1 - t) / (1 - p) = (p - t) / (p (1 - p))
//   with respect to t:  ln(1 - p) - ln p
//
// As in PyTorch, each logarithm is clamped to at least -100 and the divisor to at least 1e-12, so
// that a confident mistake has a finite loss and gradient.
Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const BceOptions& options) {
  const Op op("binary_cross_entropy", probabilities, target);
  const DType dtype = check_pair(probabilities, target);
  const Tensor checked = copy_if_check_is_late(target);
  check_range(Opcode::check_value, probabilities, 0.0, 1.0, checked);
  check_range(Opcode::check_value, widened(checked.detach()), 0.0, 1.0, checked);

  const auto formula = [](auto p, auto t) { return (t - 1) * log_no(p) - t * log_yes(p); };
  const auto grad_p = [](auto dy, auto p, auto t) {
    return weigh(dy, (p - t) / maximum(p * (1 - p), 1e-12));
  };
  const auto grad_t = [](auto dy, auto p) { return weigh(dy, log_no(p) - log_yes(p)); };
  const Tensor wide = widened(probabilities);
  const Tensor losses = evaluate(formula, compute_type(dtype), wide, checked);
  Op("bce", wide, checked)
      .record(losses, wrt(wide, fused(grad_p), wide, checked), wrt(checked, fused(grad_t), wide));
  return op.result(reduced(weighted(losses, options.weight), options.reduction, dtype));
}

// With p = sigmoid(x), -ln p = softplus(-x) and -ln(1 - p) = softplus(x). Neither overflows, and
// neither loses a small probability to rounding.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BceWithLogitsOptions& options) {
  const Op op("binary_cross_entropy_with_logits", logits, target);
  const DType dtype = check_pair(logits, target);
  const Tensor x = widened(logits);
  const Tensor t = target.to(compute_type(dtype));
  const Tensor yes = weighted(t, options.pos_weight);
  const Tensor no = 1 - t;

  const auto formula = [](auto v, auto a, auto b) {
    return weigh(a, softplus_of(v, -v)) + weigh(b, softplus_of(v, v));
  };
  const auto grad_x = [](auto dy, auto v, auto a, auto b) {
    return weigh(dy, weigh(b, v.sigmoid()) - weigh(a, (-v).sigmoid()));
  };
  const auto grad_yes = [](auto dy, auto v) { return weigh(dy, softplus_of(v, -v)); };
  const auto grad_no = [](auto dy, auto v) { return weigh(dy, softplus_of(v, v)); };
  const Tensor losses = evaluate(formula, result_type_of(x, yes), x, yes, no);
  Op("bce", x, yes, no)
      .record(losses, wrt(x, fused(grad_x), x, yes, no), wrt(yes, fused(grad_yes), x),
              wrt(no, fused(grad_no), x));
  return op.result(reduced(weighted(losses, options.weight), options.reduction, dtype));
}

// t (ln t - x). Where t is 0, the term is 0, though ln t is -inf. Its derivatives are -t with
// respect to x, and ln t + 1 - x with respect to t.
Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KLDivOptions& options) {
  const Op op("kl_div", log_probabilities, target);
  require_floating(target, "The target is probabilities. For labels, use nll_loss.");
  const DType dtype = check_pair(log_probabilities, target);
  const Tensor x = widened(log_probabilities);
  const Tensor t = widened(target);
  if (options.log_target)
    return op.result(reduced(weigh(t.exp(), t - x), options.reduction, dtype));

  const auto formula = [](auto log_q, auto p) { return weigh(p, p.log() - log_q); };
  const auto grad_x = [](auto dy, auto p) { return weigh(dy, -p); };
  const auto grad_t = [](auto dy, auto log_q, auto p) { return weigh(dy, p.log() + 1 - log_q); };
  const Tensor losses = evaluate(formula, compute_type(dtype), x, t);
  Op("kl_div", x, t).record(losses, wrt(x, fused(grad_x), t), wrt(t, fused(grad_t), x, t));
  return op.result(reduced(losses, options.reduction, dtype));
}

}  // namespace wick::nn
