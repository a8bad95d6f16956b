// Runs a custom function's forward and backward code. off_tape.hpp says why both are watched.
#include <wick/custom_function.hpp>

#include "check.hpp"
#include "off_tape.hpp"

namespace wick::detail {

namespace {

Tensor refuse_derivative(const Tensor& /*dy*/, const Saved* /*saved*/) {
  fail<AutogradError>(
      "the backward function of this custom function has no derivative of its own: it has "
      "captures, or used "
      "values that were read on the host, detached, or kept from the forward function. For a "
      "second derivative, write the backward function in ops on the inputs and saved_result. If "
      "its captures "
      "depend on no input, wrap it in constant_captures(). If the forward function reads on the "
      "host, the backward function must capture nothing: make each constant a tensor beforehand, "
      "and give it to "
      "the backward function through wrt.");
}

}  // namespace

CustomCall::CustomCall(const char* name, const Tensors& inputs) : name_(name) {
  for (const Tensor& x : inputs) {
    if (is_tracked(x)) inputs_.push_back(node_of(x));
  }
}

CustomCall::Tensors CustomCall::run_forward(const std::function<Tensors()>& forward) {
  const NoGradGuard no_grad;
  // If no input is tracked, no backward function will run, so there is nothing to watch for. The
  // watch of an enclosing custom function, if any, then stays in effect.
  OffTapeWatch watch;
  const Override<OffTapeWatch*> watching(modes.off_tape, inputs_.empty() ? modes.off_tape : &watch);
  Tensors results = forward();
  forward_lost_track_ = watch.has_lost_track;

  // If a result shared memory with an input or another result, a write to the result would change
  // the other tensor without the tape recording it. So shared results are copied. The new tensor
  // has no off-tape mark, since from here on the backward functions describe how it was computed.
  for (Tensor& y : results) y = make_tensor(view_of(unshared(std::move(y))));
  return results;
}

CustomCall::Tensors CustomCall::run_backward(const std::function<Tensors(const Tensors&)>& backward,
                                             const Tensors& dys, bool may_hold_numbers,
                                             bool may_capture_input) const {
  // Several backward functions may receive the same dy. Wick's never write to dy, but a user's
  // function might, so it gets a copy.
  Tensors copies = dys;
  for (Tensor& dy : copies) {
    if (dy.defined()) dy = dy.clone();
  }
  if (!modes.grad) return backward(copies);

  // Suppose that the backward function computes dy * 3 * x * value, with `value = x.item<float>()`.
  // Wick cannot tell `value` from a true constant, so it trusts captures only if they are declared
  // with `constant_captures`. And a forward function that read x on the host may have changed any
  // number that the backward function holds, so in that case no number is trusted.
  OffTapeWatch watch{
      .has_lost_track = may_capture_input || (forward_lost_track_ && may_hold_numbers),
      .distrusts_host = forward_lost_track_};
  const Override<OffTapeWatch*> watching(modes.off_tape, &watch);
  Tensors dxs = backward(copies);

  // A marked dx is still the correct gradient, and the program may never differentiate it. So the
  // error is deferred: dx gets edges that throw, to everything that dx may depend on.
  for (Tensor& dx : dxs) {
    if (!dx.defined() || !(watch.has_lost_track || is_off_tape(dx))) continue;
    Edges edges;
    edges.reserve(inputs_.size() + dys.size());
    for (const auto& input : inputs_) edges.push_back({input, refuse_derivative, {}});
    for (const Tensor& dy : dys) {
      if (is_tracked(dy)) edges.push_back({node_of(dy), refuse_derivative, {}});
    }
    dx = make_tensor(view_of(dx));
    attach(dx, name_, std::move(edges));
  }
  return dxs;
}

}  // namespace wick::detail
