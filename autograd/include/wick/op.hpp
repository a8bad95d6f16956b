// Op: how an op names itself and leaves its derivative on the tape.
//
// Every op in Wick has this form, and so can yours (see custom_function.hpp):
//
//   Op op("mul", a, b);                    // errors and the trace now know the name
//   Tensor y = ...;                        // compute, leaving nothing on the tape
//   return op.record(y,
//       wrt(a, [](const Tensor& dy, const Tensor& b) { return dy * b; }, b),
//       wrt(b, [](const Tensor& dy, const Tensor& a) { return dy * a; }, a));
//
// `wrt` ("with respect to") takes an input, the rule that turns the result's gradient into that
// input's, and the tensors that the rule needs; `saved_result` stands for y. A rule is kept only
// if its input requires a gradient, so nothing is saved in vain. It may return a gradient of
// the broadcast shape or of a promoted dtype: the engine sums and converts it.
//
// Rules capture no tensors. Saving them lets Wick notice a later in-place write, and keeps y
// from owning itself. Rules are made of ordinary ops, so they have derivatives too.
//
// Read next: tape.hpp, for what `record` leaves behind.
#pragma once

#include <tuple>
#include <wick/modes.hpp>
#include <wick/tensor.hpp>

namespace wick {

struct Node;

struct SavedResult {};
inline constexpr SavedResult saved_result{};

namespace detail {

// A value that a rule will need.
struct Saved {
  Operand value;
  uint64_t version = 0;  // of its storage, when it was saved
  bool is_result = false;
};

// The way back from a result to one input.
struct Edge {
  std::shared_ptr<Node> input;
  std::function<Tensor(const Tensor& dy, const Saved* saved)> rule;
  std::vector<Saved> saved;
};

// NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): used within one expression
inline const Tensor& tensor_in(const Tensor& tensor) { return tensor; }
inline const Tensor& tensor_in(const Operand& operand) { return operand.tensor(); }

// Whether an op on `x` must be recorded.
inline bool is_tracked(const Tensor& x) { return modes.grad && x.defined() && x.requires_grad(); }

const std::shared_ptr<Node>& node_of(const Tensor& x);  // null unless x requires a gradient
Saved save(const Operand& value, const Tensor& result);
Saved save(SavedResult, const Tensor& result);

// Gives `result` a new node with these edges, if its dtype can have a gradient.
void attach(const Tensor& result, const char* name, std::vector<Edge> edges);

// A rule gets an Operand back as an Operand, and anything else as a Tensor.
template <class T>
const auto& unpack(const Saved& saved) {
  if constexpr (std::same_as<T, Operand>) {
    return saved.value;
  } else {
    return saved.value.tensor();
  }
}

// What `wrt` returns. It holds references, so it lives only as long as the call to `record`.
template <class Rule, class... Needs>
struct Derivative {
  const Tensor& input;
  Rule rule;
  std::tuple<const Needs&...> needs;

  // Edges are all of one type, so the rule is wrapped to take its needs from an array.
  template <size_t... I>
  Edge edge(const Tensor& result, std::index_sequence<I...>) const {
    Edge edge{node_of(input), {}, {}};
    edge.rule = [rule = rule](const Tensor& dy, [[maybe_unused]] const Saved* saved) -> Tensor {
      return rule(dy, unpack<Needs>(saved[I])...);
    };
    edge.saved.reserve(sizeof...(I));
    (edge.saved.push_back(save(std::get<I>(needs), result)), ...);
    return edge;
  }

  void add_to(std::vector<Edge>& edges, const Tensor& result) const {
    if (is_tracked(input)) edges.push_back(edge(result, std::index_sequence_for<Needs...>()));
  }
};

}  // namespace detail

template <class Input, class Rule, class... Needs>
detail::Derivative<Rule, Needs...> wrt(const Input& input, Rule rule, const Needs&... needs) {
  return {detail::tensor_in(input), std::move(rule), {needs...}};
}

class Op {
 public:
  // `name` must outlive the tape: pass a string literal. Inputs are Tensors or Operands.
  template <class... Inputs>
  explicit Op(const char* name, const Inputs&... inputs)
      : name_(name), outermost_(detail::modes.op == nullptr) {
    if (outermost_) (detail::require_this_library(detail::tensor_in(inputs)), ...);
    if (is_watched()) watch({detail::tensor_in(inputs)...});
    if (outermost_) detail::modes.begin_op(name);
  }
  Op(const char* name, const std::vector<Tensor>& inputs);
  ~Op() {
    if (outermost_) detail::modes.op = nullptr;
    if (event_ >= 0) leave_trace();
  }
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  // Ends an op that has no derivative, or is composed of ops that record their own.
  Tensor result(Tensor y) const {
    if (is_watched()) inspect(y);
    return y;
  }

  // Ends an op with one `wrt` for each input. y goes on the tape if any of them is on it.
  template <class... Derivatives>
  Tensor record(Tensor y, const Derivatives&... derivatives) const {
    if ((detail::is_tracked(derivatives.input) || ...)) {
      std::vector<detail::Edge> edges;
      edges.reserve(sizeof...(derivatives));
      (derivatives.add_to(edges, y), ...);
      detail::attach(y, name_, std::move(edges));
    }
    return result(std::move(y));
  }

 private:
  // The trace, the anomaly mode and custom functions cost only this test while they are off.
  static bool is_watched() {
    const detail::Modes& modes = detail::modes;
    return modes.trace != nullptr || modes.anomaly || modes.off_tape != nullptr;
  }
  void watch(std::vector<Tensor> inputs);
  void inspect(const Tensor& y) const;
  void leave_trace() const;

  const char* name_;
  bool outermost_;
  int64_t event_ = -1;          // its place in the trace
  std::vector<Tensor> inputs_;  // kept only for `inspect`
};

}  // namespace wick
