// The engine: the chain rule, applied along the tape from the output back.
//
// A node's gradient is the sum of what arrives from every op that used it, so it has to wait for
// them all. Those ops all ran after it did. So it is enough always to take the *newest* node that
// has a gradient: nothing more can be on its way there. No sorting or counting is needed.
//
// With h = exp(x) and y = h + sin(h), the nodes are x, exp, sin and add, in order of age:
//
//   take   it sends                    then waiting
//   add    dy to exp, and dy to sin    sin, exp
//   sin    dy cos(h) to exp            exp, which now has both its parts
//   exp    dy (1 + cos(h)) h to x      x
//
// The rules run as ordinary ops. With `create_graph` those go on the tape like any others, and
// that is all there is to higher derivatives.
#include <map>
#include <span>
#include <unordered_map>
#include <wick/autograd.hpp>
#include <wick/ops.hpp>

#include "check.hpp"
#include "off_tape.hpp"
#include "tracer.hpp"
#include "walk.hpp"

namespace wick {

namespace {

using detail::modes;
using detail::node_of;

// A node, and the sum of the gradients that have reached it so far.
struct Arrival {
  std::shared_ptr<Node> node;
  Tensor gradient;
};

class BackwardPass {
 public:
  // With `wanted`, edges to other nodes are not followed.
  BackwardPass(bool create_graph, std::optional<bool> retain_graph,
               const std::unordered_set<const Node*>* wanted = nullptr)
      : recording_(create_graph), retain_(retain_graph.value_or(create_graph)), wanted_(wanted) {
    // This pass is inside a custom function, and no mark follows what the rules here have saved.
    if (modes.off_tape != nullptr) modes.off_tape->has_lost_track = true;
  }

  void start_from(std::string_view caller, const std::vector<Tensor>& outputs,
                  const std::vector<Tensor>& gradients) {
    if (!gradients.empty() && gradients.size() != outputs.size()) {
      fail<AutogradError>("{}: there are {} outputs but {} gradients.", caller, outputs.size(),
                          gradients.size());
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& y = outputs[i];
      detail::require_this_library(y);
      if (!y.requires_grad()) {
        fail<AutogradError>(
            "{}: the output does not require a gradient. It depends on no tensor that does, or it "
            "was computed under a NoGradGuard, or it is a gradient found without create_graph.",
            caller);
      }
      const bool is_given = !gradients.empty() && gradients[i].defined();
      if (!is_given && y.numel() != 1) {
        fail<AutogradError>(
            "{}: the output {} has more than one element. Sum it, or give its gradient.", caller,
            y.shape());
      }
      if (is_given && (gradients[i].shape() != y.shape() || gradients[i].device() != y.device())) {
        fail<ShapeError>("{}: the output is {} on {}, but its gradient is {} on {}.", caller,
                         y.shape(), y.device(), gradients[i].shape(), gradients[i].device());
      }
      deliver(node_of(y), is_given ? gradients[i].to(y.dtype()) : ones_like(y));
    }
  }

  // Returns the gradients of the nodes that `keeps` picks. They are handed over only at the end,
  // so a pass that fails changes no grad().
  template <class Keeps>
  std::vector<Arrival> run(const Keeps& keeps) {
    std::vector<Arrival> kept;
    while (!frontier_.empty()) {
      Arrival arrival = std::move(frontier_.extract(frontier_.begin()).mapped());
      run_hooks(arrival);
      if (keeps(*arrival.node)) kept.push_back(arrival);
      if (!arrival.node->is_leaf()) pass_back(arrival.node, arrival.gradient);
    }
    return kept;
  }

 private:
  void deliver(const std::shared_ptr<Node>& node, Tensor gradient) {
    Arrival& waiting = frontier_[node->sequence];
    waiting.gradient = waiting.node ? waiting.gradient + gradient : std::move(gradient);
    waiting.node = node;
  }

  static void run_hooks(Arrival& arrival) {
    const auto hooks = arrival.node->hooks;  // copies, since a hook may add or remove hooks
    for (const auto& slot : hooks) {
      const HookHandle::Hook hook = *slot;
      if (!hook) continue;
      // The same tensor may be on its way to other nodes too, and the hook might write to it.
      arrival.gradient = detail::unshared(std::move(arrival.gradient));
      const Tensor replacement = hook(arrival.gradient);
      if (!replacement.defined()) continue;
      if (replacement.shape() != arrival.node->shape) {
        fail<ShapeError>("a hook returned {} for a gradient of {}.", replacement.shape(),
                         arrival.node->shape);
      }
      arrival.gradient = replacement.to(arrival.node->dtype);
    }
  }

  // Undoes the broadcasting and promotion that the input went through, for every op at once.
  static Tensor conform(const Tensor& gradient, const Node& input) {
    if (gradient.shape() == input.shape) return gradient.to(input.dtype);
    if (!broadcasts_to(input.shape, gradient.shape())) {
      fail<ShapeError>("the rule gave a gradient of {} for an input of {}.", gradient.shape(),
                       input.shape);
    }
    // Under autocast a sum of 16-bit floats is float32. So the bfloat16 gradient of a float32 bias
    // is not rounded again on its way there.
    const AutocastGuard wide_sum(size_of(input.dtype) > size_of(gradient.dtype()));
    return gradient.sum_to_size(input.shape).to(input.dtype);
  }

  void pass_back(const std::shared_ptr<Node>& node, const Tensor& dy) {
    std::optional<detail::ModuleScope> module;
    if (node->place) module.emplace(node->place->path.c_str(), *node->place->type);

    for (detail::Edge& edge : node->edges) {
      if (wanted_ != nullptr && !wanted_->contains(edge.input.get())) continue;
      Tensor dx;
      {
        const detail::Override<bool> backward(modes.backward, true);
        const Op op(node->name, dy);
        dx = follow(node, edge, dy);
        if (dx.defined()) dx = op.result(conform(dx, *edge.input));
      }
      if (dx.defined()) deliver(edge.input, std::move(dx));

      // What was saved is most of a model's memory, so it goes as soon as it has been used.
      const auto is_tensor = [](const detail::Saved& saved) { return saved.value.is_tensor(); };
      if (!retain_ && std::any_of(edge.saved.begin(), edge.saved.end(), is_tensor)) {
        edge.saved.clear();
        edge.rule = nullptr;
      }
    }
  }

  TraceSpan section_ = Tracer::section("backward");
  GradModeGuard recording_;
  AutocastGuard no_autocast_{false};  // the forward pass has settled every dtype
  bool retain_;
  const std::unordered_set<const Node*>* wanted_;
  std::map<uint64_t, Arrival, std::greater<>> frontier_;  // newest first
};

// A gradient fit to hand to the user: it shares memory with nothing.
//
// Under create_graph it also gets a node with edges that carry nothing, to its `input` and to each
// of the tensors that the pass started from. The slope of 3x + y is the constant 3, yet it was
// computed from x and y. Those edges let `grad` tell its derivative by either, which is 0, from its
// derivative by a tensor that played no part, which is a mistake.
Tensor handed_over(Tensor gradient, const std::shared_ptr<Node>& input,
                   const std::vector<Tensor>& outputs, const std::vector<Tensor>& their_gradients) {
  Tensor own = detail::unshared(std::move(gradient));
  if (!modes.grad) return own.impl().base || own.requires_grad() ? own.detach() : own;

  const auto unchanged = [](const Tensor& dy) { return dy; };
  const auto nothing = [](const Tensor&, const detail::Saved*) { return Tensor(); };
  std::vector<detail::Edge> edges;
  wrt(own, unchanged).add_to(edges, own);
  edges.push_back({input, nothing, {}});
  for (const std::vector<Tensor>* starts : {&outputs, &their_gradients}) {
    for (const Tensor& start : *starts) {
      if (detail::is_tracked(start)) edges.push_back({node_of(start), nothing, {}});
    }
  }
  Tensor derivative = own.detach();
  detail::attach(derivative, "derivative", std::move(edges));
  return derivative;
}

// Under `compile` a sum is only queued, and runs after the lock on its gradient has been released.
// Until then the queue holds the gradient's storage, and no other thread may add to that.
void require_not_queued_elsewhere(const Node& node, const Tensor& total) {
  if (node.queued_by == nullptr || node.queued_by == &modes || !total.defined()) return;
  if (view_of(total).storage.use_count() == 1) return;
  fail<AutogradError>(
      "backward: a compiled function on another thread is still adding to the grad() of a tensor "
      "{}. Let each thread find its own gradients with grad(), and add those up afterwards.",
      total.shape());
}

// grad() += gradient. The sum is made in place unless it has to be on the tape.
void accumulate(Arrival arrival, const std::vector<Tensor>& outputs,
                const std::vector<Tensor>& their_gradients) {
  Node& node = *arrival.node;
  const Tensor owner(node.keeper.lock());
  if (!owner.defined()) return;
  // The owner may have been moved to another device or dtype since the forward pass.
  arrival.gradient = arrival.gradient.to(owner.device()).to(owner.dtype());

  // Two threads that both read a total of 5 and added 1 would leave 6.
  const std::lock_guard lock(node.grad_mutex);
  Tensor& total = owner.impl().grad;
  require_not_queued_elsewhere(node, total);
  node.queued_by = modes.queue != nullptr ? &modes : nullptr;
  if (!total.defined()) {
    total = handed_over(std::move(arrival.gradient), arrival.node, outputs, their_gradients);
  } else if (modes.grad || total.requires_grad()) {
    total = handed_over(total + arrival.gradient, arrival.node, outputs, their_gradients);
  } else {
    total += arrival.gradient;
  }
}

}  // namespace

void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& gradients,
              const BackwardOptions& options) {
  BackwardPass pass(options.create_graph, options.retain_graph);
  pass.start_from("backward", outputs, gradients);
  for (Arrival& arrival : pass.run([](const Node& node) { return !node.keeper.expired(); })) {
    accumulate(std::move(arrival), outputs, gradients);
  }
}

void Tensor::backward(const BackwardOptions& options) const {
  wick::backward({*this}, {}, options);
}

void Tensor::backward(const Tensor& gradient, const BackwardOptions& options) const {
  wick::backward({*this}, {gradient}, options);
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  std::unordered_map<const Node*, Tensor> gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].requires_grad()) {
      fail<AutogradError>(
          "grad: input {} does not require a gradient. "
          "Call requires_grad_() on it before it is used.",
          i);
    }
    gradients.try_emplace(node_of(inputs[i]).get());
  }

  // Only the nodes on a path from an input to an output need to be visited. The oldest come
  // first, so a node's inputs have all been judged by the time it is.
  std::unordered_set<const Node*> wanted;
  const auto is_wanted = [&](const detail::Edge& edge) {
    return wanted.contains(edge.input.get());
  };
  for (const Node* node : nodes_behind(outputs)) {
    if (gradients.contains(node) || std::ranges::any_of(node->edges, is_wanted)) {
      wanted.insert(node);
    }
  }

  BackwardPass pass(options.create_graph, options.retain_graph, &wanted);
  pass.start_from("grad", outputs, options.grad_outputs);
  for (size_t i = 0; i < inputs.size() && !options.allow_unused; ++i) {
    if (wanted.contains(node_of(inputs[i]).get())) continue;
    fail<AutogradError>(
        "grad: no output was computed from input {}. A slice or copy that was made afterwards is a "
        "new tensor: take the gradient by the whole, and slice that. If zeros are expected, pass "
        "{{.allow_unused = true}}.",
        i);
  }
  for (Arrival& arrival : pass.run([&](const Node& node) { return gradients.contains(&node); })) {
    gradients[arrival.node.get()] = std::move(arrival.gradient);
  }

  std::vector<Tensor> results;
  for (const Tensor& input : inputs) {
    Tensor& gradient = gradients[node_of(input).get()];
    if (!gradient.defined()) gradient = zeros_like(input);
    results.push_back(
        handed_over(std::move(gradient), node_of(input), outputs, options.grad_outputs));
    gradient = results.back();  // an input that is listed again gets a copy
  }
  return results;
}

}  // namespace wick
