// Losses for classification: minus the log of the probability given to the right class.
//
// The usual case, one label for each row and no class weights, is a fused op (ops/fused.hpp): a
// single instruction that also works out the gradient. Every other case goes by the plain
// definition in ordinary ops, and so do second derivatives of the usual one.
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

// The sum over the classes of share * weight * -log_p. A share of 0 adds nothing, even at -inf.
Tensor expected_loss(const Tensor& log_p, const Operand& shares, const Tensor& weight) {
  Tensor terms = weigh(shares, -log_p);
  if (weight.defined()) {
    Dims column = Dims::filled(log_p.dim() - class_dim(log_p), 1);
    column[0] = weight.numel();
    terms = weigh(weight.reshape(column), terms);
  }
  return terms.sum(class_dim(log_p));
}

// -weight[label] log_p[label]. A mean divides by the sum of those weights, not by the count. A
// label that is ignored or out of range looks up class 0, and what it finds is then thrown away.
Tensor loss_for_labels(const Tensor& log_p, const Tensor& labels,
                       const CrossEntropyOptions& options) {
  const int64_t dim = class_dim(log_p);
  const int64_t classes = log_p.size(dim);
  const Tensor counts = empty_like(labels, {DType::bool_});
  const Tensor safe = empty_like(labels);
  const Tensor given = empty_like(labels);  // 0 where it is ignored
  const auto sort_out = [](Expr label, Expr ignored, Expr limit) {
    const Expr is_class = (label != ignored) * (label >= 0) * (label < limit);
    return std::array{is_class, is_class * label, (label != ignored) * label};
  };
  map_into(Program::cached<3>(sort_out), DType::int64,
           std::array{argument(counts), argument(safe), argument(given)},
           std::array{argument(labels), argument(Scalar(options.ignore_index)),
                      argument(Scalar(classes))});
  check_range(Opcode::check_label, given, 0, classes - 1, safe);

  Tensor losses = -log_p.gather(dim, safe.unsqueeze(dim)).squeeze(dim);
  Tensor weights = counts;
  if (options.weight.defined()) {
    weights = where(counts, widened(options.weight)[safe], 0);
    losses = weigh(weights, losses);
  }
  // Smoothing moves some of the target's probability from the label to all classes alike.
  if (const double smoothing = options.label_smoothing; smoothing > 0) {
    losses = weigh(1 - smoothing, losses) +
             expected_loss(log_p, smoothing / static_cast<double>(classes), options.weight);
  }
  losses = where(counts, losses, 0);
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

// What the scores are. Logits become log-probabilities by way of log_softmax.
enum class Scores : std::uint8_t { logits, log_probabilities };

Tensor plain_loss(const Tensor& scores, Scores kind, const Tensor& labels,
                  const CrossEntropyOptions& options) {
  const Tensor x = widened(scores);
  const Tensor log_p = kind == Scores::logits ? x.log_softmax(class_dim(x)) : x;
  return narrowed(loss_for_labels(log_p, labels, options), scores.dtype());
}

// A row's target t is 1 at the label and 0 elsewhere. Smoothing by s makes it 1 - s there, and adds
// s / classes everywhere. Then
//
//   for logits              loss = ln sum e^x - sum t x       gradient = softmax(x) - t
//   for log-probabilities   loss = -sum t x                   gradient = -t
//
// The definition is log_softmax, gather and mean, each with a backward pass of its own. But the
// loss has already found the softmax, so the instruction writes the gradient as well, and the
// backward pass is one multiplication. To the tape that gradient is a constant, so a second
// derivative has to go through the definition.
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

  const auto rule = [kind, options](const Tensor& dy, const Tensor& saved_dx, const Tensor& x,
                                    const Tensor& y) {
    if (!is_grad_enabled()) return weigh(dy, saved_dx);
    const auto definition = [&](const Tensor& input) {
      return plain_loss(input, kind, y, options);
    };
    return rule_of(definition)(dy, widened(x));
  };
  return op.record(loss, wrt(scores, rule, dx, scores, labels));
}

Tensor loss_of(const Op& op, const Tensor& scores, Scores kind, const Tensor& target,
               const CrossEntropyOptions& options) {
  const Tensor labels = checked_labels(scores, target);
  const bool is_usual = scores.dim() == 2 && scores.numel() > 0 && !options.weight.defined() &&
                        options.reduction != Reduction::none;
  // The kernel reads whole rows. Of log-probabilities the definition reads one element a row, which
  // makes up for its dozen instructions once the rows are long.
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
