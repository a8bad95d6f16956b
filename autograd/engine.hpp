// BackwardPass: one walk over the tape, in reverse. engine.cpp has the idea.
#pragma once

#include <map>
#include <unordered_set>

#include "gradient_sum.hpp"
#include "tape.hpp"
#include "tracer.hpp"

namespace wick {

struct NodeGradient {
  std::shared_ptr<Node> node;
  Tensor gradient;
};
using NodeGradients = detail::PooledVector<NodeGradient>;

// While a BackwardPass exists, this thread's ops are recorded only if `create_graph` is set.
class BackwardPass {
 public:
  // If `wanted` is given, only edges that lead to one of its nodes are followed. `grad` uses that
  // to skip the backward functions whose results nobody asked for.
  BackwardPass(bool create_graph, std::optional<bool> retain_graph,
               const std::unordered_set<const Node*>* wanted = nullptr);

  void start_from(const Tensor& output, Tensor gradient);

  // Returns the gradients of the nodes for which `keeps` is true. No grad() changes here, so a pass
  // that fails halfway leaves every grad() as it was.
  using Keeps = std::function<bool(const Node&)>;
  NodeGradients run(const Keeps& keeps);

 private:
  // A node, and the gradients that have reached it so far.
  struct Waiting {
    std::shared_ptr<Node> node;
    GradientSum sum;
    std::vector<GradientSum> by_result;  // replaces `sum` for a joint backward function
  };

  Waiting& waiting_at(const std::shared_ptr<Node>& node);
  bool is_wanted(const detail::Edge& edge) const;
  void pass_back(const std::shared_ptr<Node>& node, const Tensor& dy, const Keeps& keeps);
  void pass_back_slice(const Node& slice, const Tensor& dy, const Keeps& keeps);
  void pass_back_jointly(Waiting& waiting);

  TraceSpan section_ = Tracer::section("backward");
  GradModeGuard recording_;
  AutocastGuard no_autocast_{false};  // the forward pass has already chosen every dtype
  bool retain_;
  const std::unordered_set<const Node*>* wanted_;

  // By sequence number, newest first.
  std::map<uint64_t, Waiting, std::greater<>,
           detail::PoolAllocator<std::pair<const uint64_t, Waiting>>>
      frontier_;
};

}  // namespace wick
