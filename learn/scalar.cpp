// Automatic differentiation on plain numbers, and a tiny network that learns by it.
//
// This file uses nothing of Wick's, but its parts have the names of Wick's tape, which does the
// same for tensors. docs/scalar.md works through it. To run it:
//
//   g++ -std=c++20 learn/scalar.cpp -o /tmp/scalar && /tmp/scalar
//
// Read next: tensors.cpp, where a number becomes a tensor.
#include <array>
#include <cmath>
#include <cstdio>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

// ---- The tape: a record of how each number was computed ----

struct Node;

// One step of the chain rule, for an op y = f(x). A backward function is given dy, the derivative
// of the loss with respect to y. It returns dy * f'(x): the derivative of the loss with respect to
// x, by way of this op.
using BackwardFunction = std::function<double(double dy)>;

// The way back from an op's result to one of its inputs.
struct Edge {
  std::shared_ptr<Node> input;
  BackwardFunction backward;
};

int nodes_made = 0;

// One op that has run, or a *leaf*: a weight, which no op made and which has no edges.
struct Node {
  bool is_leaf() const { return edges.empty(); }

  const char* name;
  std::vector<Edge> edges;
  int sequence = nodes_made++;  // so a node's number is larger than those of its inputs
  double grad = 0;              // of a leaf: the derivative of the loss with respect to it
};

// A number, and its place on the tape. A constant, such as a piece of data, has no node.
struct Value {
  Value(double its_number) : number(its_number) {}
  double grad() const { return node->grad; }

  double number;
  std::shared_ptr<Node> node;
};

Value leaf(const char* name, double number) {
  Value x = number;
  x.node = std::make_shared<Node>(Node{name, {}});
  return x;
}

// "With respect to x, use this backward function."
Edge wrt(const Value& x, BackwardFunction backward) { return {x.node, std::move(backward)}; }

// Ends an op. Nobody wants a constant's derivative, so an edge that leads to a constant is dropped.
Value record(const char* name, double number, std::vector<Edge> edges) {
  std::erase_if(edges, [](const Edge& edge) { return edge.input == nullptr; });
  Value y = number;
  if (!edges.empty()) y.node = std::make_shared<Node>(Node{name, std::move(edges)});
  return y;
}

// ---- Ops: each computes its result, and records a backward function for each input ----

Value operator+(const Value& a, const Value& b) {
  return record("add", a.number + b.number,
                {wrt(a, [](double dy) { return dy; }), wrt(b, [](double dy) { return dy; })});
}

Value operator-(const Value& a, const Value& b) {
  return record("sub", a.number - b.number,
                {wrt(a, [](double dy) { return dy; }), wrt(b, [](double dy) { return -dy; })});
}

// The derivative of a b with respect to a is b. So each lambda *saves* the other input's number.
Value operator*(const Value& a, const Value& b) {
  return record("mul", a.number * b.number,
                {wrt(a, [other = b.number](double dy) { return dy * other; }),
                 wrt(b, [other = a.number](double dy) { return dy * other; })});
}

// y = tanh(x) has the derivative 1 - y^2, so the backward function saves the result.
Value tanh(const Value& x) {
  const double y = std::tanh(x.number);
  return record("tanh", y, {wrt(x, [y](double dy) { return dy * (1 - y * y); })});
}

// ---- The engine: the chain rule, from the loss back to every leaf ----

// A number that was used twice gets a derivative from each use, and has to wait for both. Every use
// came after the number was made. So the newest waiting node has nothing more to wait for.
void backward(const Value& loss, bool show = false) {
  struct Waiting {
    Node* node = nullptr;
    double sum = 0;  // of the derivatives that have reached it so far
  };
  std::map<int, Waiting, std::greater<>> frontier;                      // by sequence, newest first
  if (loss.node) frontier[loss.node->sequence] = {loss.node.get(), 1};  // d loss / d loss = 1

  while (!frontier.empty()) {
    const auto [node, dy] = frontier.extract(frontier.begin()).mapped();
    if (show) std::printf("take node %d (%s) with dy = %g\n", node->sequence, node->name, dy);
    if (node->is_leaf()) node->grad += dy;
    for (const Edge& edge : node->edges) {
      Waiting& waiting = frontier[edge.input->sequence];
      waiting.node = edge.input.get();
      waiting.sum += edge.backward(dy);
    }
  }
}

// ---- Using it ----

void one_gradient() {
  const Value w = leaf("w", 2);
  const Value b = leaf("b", 1);
  const Value error = w * 5 + b - 8;
  const Value loss = error * error;
  backward(loss, /*show=*/true);
  std::printf("loss = %g, dw = %g, db = %g\n\n", loss.number, w.grad(), b.grad());
}

// A network of four units. Each weighs the two inputs, adds a bias and bends the sum with tanh. The
// output is a weighted sum of the units, plus a last bias. That makes 4 * 4 + 1 weights.
Value predict(const std::vector<Value>& w, double a, double b) {
  Value y = w[16];
  for (int i = 0; i < 16; i += 4) y = y + w[i + 3] * tanh(w[i] * a + w[i + 1] * b + w[i + 2]);
  return y;
}

int main() {
  one_gradient();

  const std::array<std::array<double, 3>, 4> table = {{{0, 0, 0}, {0, 1, 1}, {1, 0, 1}, {1, 1, 0}}};
  std::mt19937 random(0);
  std::vector<Value> weights(17, 0);
  for (Value& w : weights) w = leaf("weight", random() % 2001 / 1000.0 - 1);  // from -1 to 1

  for (int step = 0; step <= 300; ++step) {
    Value loss = 0;
    for (const auto& [a, b, target] : table) {
      const Value error = predict(weights, a, b) - target;
      loss = loss + error * error;
    }
    if (step % 100 == 0) std::printf("step %3d: loss %.4f\n", step, loss.number);
    for (Value& w : weights) w.node->grad = 0;  // `backward` adds to what is there
    backward(loss);
    for (Value& w : weights) w.number -= 0.05 * w.grad();  // a small step downhill
  }
  for (const auto& [a, b, target] : table) {
    std::printf("%g xor %g = %.2f\n", a, b, predict(weights, a, b).number);
  }
  return 0;
}
