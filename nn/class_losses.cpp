// Losses for classification: cross-entropy, and the negative log-likelihood (NLL).
//
// A classifier gives a row of scores x, called *logits*, with one for each class. Softmax turns
// them into probabilities p, and the loss is minus the log of the probability of the right class:
//
//   p[i] = e^x[i] / sum_j e^x[j]
//   loss = -ln p[label] = ln sum_j e^x[j] - x[label]
//
// The loss is near 0 if the model is confident and right, and grows without bound if it is
// confident and wrong. In general the target is a distribution t, and the *cross-entropy* is
// -sum_i t[i] ln p[i]. A label is the one-hot case: t is 1 at the label, and 0 elsewhere.
//
// The derivative of ln sum_j e^x[j] with respect to x[i] is p[i], so the gradient is simply
//
//   dx = p - t
//
// For x = [1, 2, 3] and the label 2, p = [0.09, 0.24, 0.67], the loss is 0.41, and dx is
// [0.09, 0.24, -0.33]. `cross_entropy` takes the logits x, and `nll_loss` takes ln p. Neither takes
// p, which may have underflowed to 0 (ops/softmax.cpp).
//
// The usual case, one label for each row and no class weights, is a fused op (ops/fused.hpp): a
// single instruction that also computes the gradient. Every other case uses the definition in
// ordinary ops, and so do second derivatives of the usual case.
#include <wick/losses.hpp>

#include "fused.hpp"
#include "reduce.hpp"

namespace wick::nn {

namespace {

int64_t class_dim(const Tensor& input) { return input.dim() > 1 ? 1 : 0; }

void check_input(const Tensor& input, const Tensor& target, const Tensor& weight,
                 Reduction reduction) {
  if (reduction == Reduction::batchmean)
    fail<ValueError>("a class loss has no batchmean: use mean.");
  require_floating(input, "The scores come first, and the labels second.");
  common_device(std::array{argument(input), argument(target)});
  if (input.dim() == 0) fail<ShapeError>("the input must be [batch, classes, ...], not 0-dim.");
  const int64_t classes = input.size(class_dim(input));
  if (weight.defined() && weight.shape() != Dims{classes}) {
    fail<ShapeError>("the weight is {}, but there are {} classes.", weight.shape(), classes);
  }
}

Tensor checked_labels(const Tensor& input, const Tensor& target) {
  if (kind_of(target.dtype()) != Kind::integer) {
    fail<DTypeError>("labels must be integers, not {}.", target.dtype());
  }
  Dims expected = input.shape();
  expected.erase(class_dim(input));
  if (target.shape() != expected) {
    fail<ShapeError>("an input of {} needs labels of {}, not {}.", input.shape(), expected,
                     target.shape());
  }
  return target.to(DType::int64);
}

// -sum_i t[i] weight[i] log_p[i], over the classes. Where t is 0 the term is 0, even if log_p is
// -inf there.
Tensor expected_loss(const Tensor& log_p, const Operand& t, const Tensor& weight) {
  Tensor terms = weigh(t, -log_p);
  if (weight.defined()) {
    Dims column = Dims::filled(log_p.dim() - class_dim(log_p), 1);
    column[0] = weight.numel();
    terms = weigh(weight.reshape(column), terms);
  }
  return terms.sum(class_dim(log_p));
}

// loss = -weight[label] log_p[label]. The mean divides by the sum of those weights, not by the
// number of rows. A label that is ignored or out of range reads class 0, and its loss is then
// replaced by 0.
Tensor loss_for_labels(const Tensor& log_p, const Tensor& labels,
                       const CrossEntropyOptions& options) {
  const int64_t dim = class_dim(log_p);
  const int64_t classes = log_p.size(dim);
  const Tensor is_valid = empty_like(labels, {DType::bool_});
  const Tensor safe = empty_like(labels);
  const Tensor given = empty_like(labels);  // 0 where it is ignored
  const auto classify = [](Expr label, Expr ignored, Expr limit) {
    const Expr is_class = (label != ignored) * (label >= 0) * (label < limit);
    return std::array{is_class, is_class * label, (label != ignored) * label};
  };
  map_into(Program::cached<3>(classify), DType::int64,
           std::array{argument(is_valid), argument(safe), argument(given)},
           std::array{argument(labels), argument(Scalar(options.ignore_index)),
                      argument(Scalar(classes))});
  check_range(Opcode::check_label, given, 0, classes - 1, safe);

  Tensor losses = -log_p.gather(dim, safe.unsqueeze(dim)).squeeze(dim);
  Tensor weights = is_valid;
  if (options.weight.defined()) {
    weights = where(is_valid, widened(options.weight)[safe], 0);
    losses = weigh(weights, losses);
  }
  // Label smoothing moves some of the target's probability from the label to all classes equally.
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    losses = weigh(1 - smoothing, losses) +
             expected_loss(log_p, smoothing / static_cast<double>(classes), options.weight);
  }
  losses = where(is_valid, losses, 0);
  if (options.reduction == Reduction::none) return losses;
  return options.reduction == Reduction::sum ? losses.sum() : losses.sum() / weights.sum();
}

Tensor loss_for_probabilities(const Tensor& log_p, const Tensor& target,
                              const CrossEntropyOptions& options) {
  if (target.shape() != log_p.shape()) {
    fail<ShapeError>(
        "a floating target holds probabilities, so it must be {} like the input, not {}. Labels "
        "must be integers.",
        log_p.shape(), target.shape());
  }
  if (options.ignore_index >= 0) fail<ValueError>("ignore_index needs labels, not probabilities.");
  const double smoothing = options.label_smoothing;
  const auto classes = static_cast<double>(log_p.size(class_dim(log_p)));
  Tensor losses =
      expected_loss(log_p, widened(target) * (1 - smoothing) + smoothing / classes, options.weight);
  if (options.reduction == Reduction::none) return losses;
  return options.reduction == Reduction::sum ? losses.sum() : losses.mean();
}

// The two kinds of input. `log_softmax` turns logits into log-probabilities.
enum class Scores : std::uint8_t { logits, log_probabilities };

Tensor plain_loss(const Tensor& scores, Scores kind, const Tensor& labels,
                  const CrossEntropyOptions& options) {
  const Tensor x = widened(scores);
  const Tensor log_p = kind == Scores::logits ? x.log_softmax(class_dim(x)) : x;
  return narrowed(loss_for_labels(log_p, labels, options), scores.dtype());
}

// A row's target t is 1 at the label and 0 elsewhere. Label smoothing by s makes it 1 - s at the
// label, and then adds s / classes to every class. The loss of one row and its gradient are
//
//   for logits              loss = ln sum e^x - sum t x       gradient = softmax(x) - t
//   for log-probabilities   loss = -sum t x                   gradient = -t
//
// The definition is log_softmax, gather and mean, each with a separate backward pass. But computing
// the loss has already computed the softmax, so the fused instruction writes the gradient as well,
// and the backward pass only multiplies it by dy. The tape treats that gradient as a constant, so a
// second derivative has to go through the definition.
Tensor fused_loss(const Op& op, const Tensor& scores, Scores kind, const Tensor& labels,
                  const CrossEntropyOptions& options) {
  const Tensor loss = make_tensor({}, accumulated_type(scores.dtype()), scores.device());
  const Tensor dx = make_tensor(scores.shape(), compute_type(scores.dtype()), scores.device());
  const std::array outputs = {argument(loss), argument(dx)};
  dispatch({.opcode = Opcode::cross_entropy,
            .outputs = std::span(outputs).first(detail::is_tracked(scores) ? 2 : 1),
            .inputs = std::array{argument(scores), argument(labels),
                                 argument(Scalar(options.ignore_index)),
                                 argument(Scalar(options.reduction == Reduction::mean)),
                                 argument(Scalar(options.label_smoothing)),
                                 argument(Scalar(kind == Scores::logits))}});

  const auto backward = [kind, options](const Tensor& dy, const Tensor& saved_dx, const Tensor& x,
                                        const Tensor& y) {
    if (!is_grad_enabled()) return weigh(dy, saved_dx);
    const auto definition = [&](const Tensor& input) {
      return plain_loss(input, kind, y, options);
    };
    return backward_of(definition)(dy, widened(x));
  };
  return op.record(loss, wrt(scores, backward, dx, scores, labels));
}

Tensor loss_of(const Op& op, const Tensor& scores, Scores kind, const Tensor& target,
               const CrossEntropyOptions& options) {
  const Tensor labels = checked_labels(scores, target);
  const bool is_usual = scores.dim() == 2 && scores.numel() > 0 && !options.weight.defined() &&
                        options.reduction != Reduction::none;
  // The kernel reads whole rows. Given log-probabilities, the definition reads only one element of
  // each row, so for long rows it is faster, despite its dozen instructions.
  constexpr int64_t kShortRow = 256;
  if (is_usual && (kind == Scores::logits || scores.size(1) <= kShortRow) &&
      has_kernel(Opcode::cross_entropy, scores)) {
    return fused_loss(op, scores, kind, labels, options);
  }
  return op.result(plain_loss(scores, kind, labels, options));
}

}  // namespace

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  const Op op("cross_entropy", logits, target);
  check_input(logits, target, options.weight, options.reduction);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1)) {
    fail<ValueError>("label_smoothing must be from 0 to 1, not {}.", options.label_smoothing);
  }
  if (is_floating(target.dtype())) {
    const Tensor log_p = widened(logits).log_softmax(class_dim(logits));
    return op.result(
        narrowed(loss_for_probabilities(log_p, target, options), result_type_of(logits, target)));
  }
  return loss_of(op, logits, Scores::logits, target, options);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const NllOptions& options) {
  const Op op("nll_loss", log_probabilities, target);
  check_input(log_probabilities, target, options.weight, options.reduction);
  return loss_of(op, log_probabilities, Scores::log_probabilities, target,
                 {options.weight, options.ignore_index, options.reduction});
}

}  // namespace wick::nn
