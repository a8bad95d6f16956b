// Running the two halves of a custom function. off_tape.hpp says why they are watched.
#include <wick/custom_function.hpp>

#include "check.hpp"
#include "off_tape.hpp"

namespace wick::detail {

namespace {

Tensor refuse_derivative(const Tensor& /*dy*/, const Saved* /*saved*/) {
  fail<AutogradError>(
      "the rule of this custom function has no derivative of its own: it has captures, or used "
      "values that were read on the host, detached, or kept from the forward function. For a "
      "second derivative, write the rule in ops on the inputs and saved_result. If its captures "
      "depend on no input, wrap it in constant_captures(). If the forward function reads on the "
      "host, the rule must capture nothing: make each constant a tensor beforehand, and give it to "
      "the rule through wrt.");
}

}  // namespace

CustomCall::CustomCall(const char* name, const Tensors& inputs) : name_(name) {
  for (const Tensor& x : inputs) {
    if (is_tracked(x)) inputs_.push_back(node_of(x));
  }
}

CustomCall::Tensors CustomCall::run_forward(const std::function<Tensors()>& forward) {
  const NoGradGuard no_grad;
  // With no input on the tape, no rule will run, and an enclosing function's watch goes on.
  OffTapeWatch watch;
  const Override<OffTapeWatch*> watching(modes.off_tape, inputs_.empty() ? modes.off_tape : &watch);
  Tensors results = forward();
  forward_lost_track_ = watch.has_lost_track;

  // If a result shared memory with an input or another result, a write to it would change that
  // tensor without the tape's knowing. The new tensor has no off-tape mark: from here on, the rules
  // describe how it was made.
  for (Tensor& y : results) y = make_tensor(view_of(unshared(std::move(y))));
  return results;
}

CustomCall::Tensors CustomCall::run_rule(const std::function<Tensors(const Tensors&)>& rule,
                                         const Tensors& dys, bool may_hold_numbers,
                                         bool may_capture_input) const {
  // One dy may be on its way to several rules. Wick's own never write to it, but a user's might.
  Tensors copies = dys;
  for (Tensor& dy : copies) {
    if (dy.defined()) dy = dy.clone();
  }
  if (!modes.grad) return rule(copies);

  // Say the rule is dy * 3 * x * value, where `value = x.item<float>()`. Nothing tells `value` from
  // a true constant, so captures are trusted only on their author's word. And if the forward
  // function read x on the host, it may have changed any number that the rule holds, so then none
  // is trusted.
  OffTapeWatch watch{
      .has_lost_track = may_capture_input || (forward_lost_track_ && may_hold_numbers),
      .distrusts_host = forward_lost_track_};
  const Override<OffTapeWatch*> watching(modes.off_tape, &watch);
  Tensors dxs = rule(copies);

  // A marked dx is still the right gradient, and a program may want no more than that. So the
  // error is put on the tape, on edges from dx to everything that dx may depend on.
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
