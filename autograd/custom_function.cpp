// Running the two halves of a custom function. autograd/off_tape.hpp says why they are watched.
#include <wick/custom_function.hpp>

#include "check.hpp"
#include "off_tape.hpp"

namespace wick::detail {

namespace {

Tensor refuse_derivative(const Tensor& /*dy*/, const Saved* /*saved*/) {
  fail<AutogradError>(
      "the rule of this custom function has no derivative of its own: it used values that were "
      "read on the host, detached, or kept from the forward function. For a second derivative, "
      "write the rule in ops on the inputs and saved_result. If the forward function reads on the "
      "host, also give the rule an input through wrt, and make constant tensors outside the rule.");
}

}  // namespace

CustomCall::CustomCall(const char* name, std::initializer_list<Tensor> inputs) : name_(name) {
  for (const Tensor& x : inputs) {
    if (is_tracked(x)) inputs_.push_back(node_of(x));
  }
}

Tensor CustomCall::run_forward(const std::function<Tensor()>& forward) {
  const NoGradGuard no_grad;
  Tensor y;
  {
    // With no input on the tape, no rule will run, and an enclosing function's watch goes on.
    OffTapeWatch watch;
    const Override<OffTapeWatch*> watching(modes.off_tape,
                                           inputs_.empty() ? modes.off_tape : &watch);
    // If `forward` handed back an input, a write to the result would change that input unseen.
    y = unshared(forward());
    forward_lost_track_ = watch.has_lost_track;
  }
  return make_tensor(view_of(y));  // with no mark, since the rules record how it was made
}

// The rule gets a copy of dy. One dy may be on its way to several rules, and while Wick's own never
// write to it, a user's might.
Tensor CustomCall::run_rule(const std::function<Tensor(const Tensor&)>& rule, const Tensor& dy,
                            bool has_only_captures) const {
  if (!modes.grad) return rule(dy.clone());

  // If the forward function read x on the host, and the rule is given no tensor but has captured
  // something, that may well be a slope which the forward function worked out.
  OffTapeWatch watch{.has_lost_track = forward_lost_track_ && has_only_captures,
                     .distrusts_host = forward_lost_track_};
  const Override<OffTapeWatch*> watching(modes.off_tape, &watch);
  Tensor dx = rule(dy.clone());
  if (!dx.defined() || !(watch.has_lost_track || is_off_tape(dx))) return dx;

  // dx itself is right, and a program may want no more than that. So the error waits on the tape,
  // on the way from dx to everything that it may depend on.
  std::vector<Edge> edges;
  edges.reserve(inputs_.size() + 1);
  for (const auto& input : inputs_) edges.push_back({input, refuse_derivative, {}});
  if (dy.requires_grad()) edges.push_back({node_of(dy), refuse_derivative, {}});
  Tensor guarded = make_tensor(view_of(dx));
  attach(guarded, name_, std::move(edges));
  return guarded;
}

}  // namespace wick::detail
