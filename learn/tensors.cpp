// Tensors, their tape, and an MLP that learns to tell three spirals apart.
//
// The tape is that of scalar.cpp, with a matrix in the place of each number. Wick's tensors have up
// to eight dimensions, but two are enough for every idea. docs/course-tensors.md works through it.
//
//   g++ -std=c++20 -O2 learn/tensors.cpp -o /tmp/tensors && /tmp/tensors
//
// Read next: matmul.cpp, which speeds up the loop where this program spends its time.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <stdexcept>
#include <vector>

// ---- A tensor: flat memory, and a layout that gives the memory a shape ----

using Dims = std::array<int, 2>;  // rows, then columns

// Element (i, j) is at position  i * strides[0] + j * strides[1]  of the storage.
struct Layout {
  Dims shape;
  Dims strides;
};

struct Node;

// A handle: a copy of a Tensor shares the storage of the original.
struct Tensor {
  // Zeros, row after row. Such a layout is called *contiguous*.
  explicit Tensor(Dims shape)
      : storage(std::make_shared<std::vector<double>>(shape[0] * shape[1])),
        layout{shape, {shape[1], 1}} {}

  int size(int dim) const { return layout.shape[dim]; }
  double& operator()(int i, int j) const {
    return (*storage)[i * layout.strides[0] + j * layout.strides[1]];
  }

  std::shared_ptr<std::vector<double>> storage;
  Layout layout;
  std::shared_ptr<Node> node;  // its place on the tape; null for a constant
};

// ---- Views and kernels: they compute, and record nothing on the tape ----

// A *view* is another layout over the same storage, so no element is copied.
Tensor view(Tensor x, const Layout& layout) {
  x.layout = layout;
  x.node = nullptr;
  return x;
}

Tensor transpose(const Tensor& x) {
  const auto [shape, strides] = x.layout;
  return view(x, {{shape[1], shape[0]}, {strides[1], strides[0]}});
}

// Broadcasting. With a stride of 0, every index along a dimension finds the same element.
Tensor expand(const Tensor& x, Dims shape) {
  Layout layout = {shape, x.layout.strides};
  for (const int dim : {0, 1}) {
    if (x.size(dim) == shape[dim]) continue;
    if (x.size(dim) != 1) throw std::invalid_argument("expand: only a size of 1 can be broadcast");
    layout.strides[dim] = 0;
  }
  return view(x, layout);
}

void for_each_index(Dims shape, const auto& visit) {
  for (int i = 0; i < shape[0]; ++i) {
    for (int j = 0; j < shape[1]; ++j) visit(i, j);
  }
}

// y = f(a, b) for each element, once a and b are broadcast to a common shape.
Tensor elementwise(const auto& f, Tensor a, Tensor b) {
  const Dims shape = {std::max(a.size(0), b.size(0)), std::max(a.size(1), b.size(1))};
  a = expand(a, shape);
  b = expand(b, shape);
  Tensor y(shape);
  for_each_index(shape, [&](int i, int j) { y(i, j) = f(a(i, j), b(i, j)); });
  return y;
}

// sum += x. If `sum` is the smaller, several elements of x meet in each of its elements. That is a
// *reduction*, and the derivative of a broadcast.
void accumulate(const Tensor& sum, const Tensor& x) {
  const Tensor target = expand(sum, x.layout.shape);
  for_each_index(x.layout.shape, [&](int i, int j) { target(i, j) += x(i, j); });
}

// [m, k] times [k, n] gives [m, n]. The strides make this work on a transposed view too.
Tensor gemm(const Tensor& a, const Tensor& b) {
  if (a.size(1) != b.size(0)) throw std::invalid_argument("matmul: the inner sizes differ");
  Tensor y({a.size(0), b.size(1)});
  for_each_index(y.layout.shape, [&](int i, int j) {
    for (int k = 0; k < a.size(1); ++k) y(i, j) += a(i, k) * b(k, j);
  });
  return y;
}

// ---- The tape and the engine, as in scalar.cpp ----

using BackwardFunction = std::function<Tensor(const Tensor& dy)>;

struct Edge {
  std::shared_ptr<Node> input;
  BackwardFunction backward;
};

int nodes_made = 0;

struct Node {
  std::vector<Edge> edges;  // none, for a leaf
  Tensor grad;              // the sum of the gradients that have arrived, in the value's own shape
  int sequence = nodes_made++;
};

Tensor leaf(Tensor x) {
  x.node = std::make_shared<Node>(Node{{}, Tensor(x.layout.shape)});
  return x;
}

Edge wrt(const Tensor& x, BackwardFunction backward) { return {x.node, std::move(backward)}; }

Tensor record(Tensor y, std::vector<Edge> edges) {
  std::erase_if(edges, [](const Edge& edge) { return edge.input == nullptr; });
  if (!edges.empty()) y.node = std::make_shared<Node>(Node{edges, Tensor(y.layout.shape)});
  return y;
}

// `accumulate` sums a gradient back to its input's shape, so no op has to undo a broadcast.
void backward(const Tensor& loss) {
  loss.node->grad(0, 0) = 1;
  std::map<int, Node*, std::greater<>> frontier = {{loss.node->sequence, loss.node.get()}};
  while (!frontier.empty()) {
    const Node* newest = frontier.extract(frontier.begin()).mapped();
    for (const Edge& edge : newest->edges) {
      accumulate(edge.input->grad, edge.backward(newest->grad));
      frontier[edge.input->sequence] = edge.input.get();
    }
  }
}

// ---- Ops: a kernel for the result, and a backward function for each input ----

Tensor operator+(const Tensor& a, const Tensor& b) {
  const auto unchanged = [](const Tensor& dy) { return dy; };
  return record(elementwise(std::plus(), a, b), {wrt(a, unchanged), wrt(b, unchanged)});
}

// da = dy b^T and db = a^T dy. Each lambda saves the other input by copying its handle.
Tensor matmul(const Tensor& a, const Tensor& b) {
  return record(gemm(a, b), {wrt(a, [b](const Tensor& dy) { return gemm(dy, transpose(b)); }),
                             wrt(b, [a](const Tensor& dy) { return gemm(transpose(a), dy); })});
}

// y = max(x, 0). A value passes where x is positive, and so does a gradient.
Tensor relu(const Tensor& x) {
  const auto gate = [](double value, double input) { return input > 0 ? value : 0; };
  return record(elementwise(gate, x, x),
                {wrt(x, [=](const Tensor& dy) { return elementwise(gate, dy, x); })});
}

// Softmax turns a row of scores z into probabilities:  p_j = e^z_j / sum_k e^z_k.  The row's loss
// is -log p_label, and its derivative for z_j is p_j, less 1 if j is the label.
Tensor cross_entropy(const Tensor& z, const std::vector<int>& labels) {
  const auto [rows, classes] = z.layout.shape;
  const Tensor loss({1, 1});  // the mean over the rows
  const Tensor dz(z.layout.shape);
  for (int i = 0; i < rows; ++i) {
    // e^1000 overflows. Subtracting one number from all of a row's scores changes no probability.
    double largest = z(i, 0);
    for (int j = 1; j < classes; ++j) largest = std::max(largest, z(i, j));
    double sum = 0;
    for (int j = 0; j < classes; ++j) sum += std::exp(z(i, j) - largest);

    loss(0, 0) += (std::log(sum) + largest - z(i, labels[i])) / rows;
    for (int j = 0; j < classes; ++j) dz(i, j) = std::exp(z(i, j) - largest) / sum / rows;
    dz(i, labels[i]) -= 1.0 / rows;
  }
  const auto scale = [dz](const Tensor& dy) { return elementwise(std::multiplies(), dy, dz); };
  return record(loss, {wrt(z, scale)});
}

// ---- A model, and training ----

// Weights start out random, or all of a layer's outputs would learn the same thing.
Tensor random_leaf(Dims shape, double limit) {
  static std::mt19937 random(0);
  const Tensor x(shape);
  for (double& element : *x.storage) element = limit * (random() % 2001 / 1000.0 - 1);
  return leaf(x);
}

// Each output is a weighted sum of the inputs, plus a bias. The bias is broadcast over the batch.
struct Linear {
  Linear(int in, int out)
      : weight(random_leaf({in, out}, std::sqrt(6.0 / in))), bias(random_leaf({1, out}, 0.5)) {}
  Tensor operator()(const Tensor& x) const { return matmul(x, weight) + bias; }

  Tensor weight;
  Tensor bias;
};

struct MLP {
  Tensor operator()(const Tensor& x) const { return second(relu(first(x))); }
  std::vector<Tensor> parameters() const {
    return {first.weight, first.bias, second.weight, second.bias};
  }

  Linear first{2, 32};
  Linear second{32, 3};
};

// The slow way to a gradient, which checks the fast way: nudge each weight, and watch the loss.
bool gradcheck(const MLP& net, const std::function<Tensor()>& loss) {
  constexpr double kNudge = 1e-6;
  backward(loss());
  bool agrees = true;
  for (const Tensor& w : net.parameters()) {
    for_each_index(w.layout.shape, [&](int i, int j) {
      const double before = loss()(0, 0);
      w(i, j) += kNudge;
      agrees &= std::abs((loss()(0, 0) - before) / kNudge - w.node->grad(i, j)) < 1e-4;
      w(i, j) -= kNudge;
    });
  }
  return agrees;
}

// The predicted class is the one with the highest score.
int argmax(const Tensor& z, int row) {
  int best = 0;
  for (int j = 1; j < z.size(1); ++j) best = z(row, j) > z(row, best) ? j : best;
  return best;
}

// Asks the net about every point of the square from -1 to 1. Each class has its own character.
void draw_decision_boundary(const MLP& net) {
  constexpr int kHeight = 20;
  constexpr int kWidth = 48;
  for (int line = 0; line < kHeight; ++line) {
    const Tensor points({kWidth, 2});
    for (int i = 0; i < kWidth; ++i) {
      points(i, 0) = (2.0 * i + 1) / kWidth - 1;
      points(i, 1) = 1 - (2.0 * line + 1) / kHeight;
    }
    const Tensor scores = net(points);
    for (int i = 0; i < kWidth; ++i) std::putchar(".o#"[argmax(scores, i)]);
    std::putchar('\n');
  }
}

int main() {
  // Three arms of a spiral, one for each class. No straight line could separate them.
  constexpr int kPoints = 150;
  const Tensor x({kPoints, 2});
  std::vector<int> labels(kPoints);
  for (int i = 0; i < kPoints; ++i) {
    labels[i] = i % 3;
    const double radius = 0.1 + 1.0 * i / kPoints;
    const double angle = 4 * radius + 2.094 * labels[i];  // a third of a turn between the arms
    x(i, 0) = radius * std::cos(angle);
    x(i, 1) = radius * std::sin(angle);
  }

  const MLP net;
  if (!gradcheck(net, [&] { return cross_entropy(net(x), labels); })) return 1;
  std::puts("the tape's gradients agree with nudging");

  for (int step = 0; step <= 1000; ++step) {
    const Tensor scores = net(x);
    const Tensor loss = cross_entropy(scores, labels);
    for (const Tensor& w : net.parameters()) std::ranges::fill(*w.node->grad.storage, 0);
    backward(loss);
    for (const Tensor& w : net.parameters()) {
      for_each_index(w.layout.shape, [&](int i, int j) { w(i, j) -= 0.3 * w.node->grad(i, j); });
    }

    if (step % 250 != 0) continue;
    int right = 0;
    for (int i = 0; i < kPoints; ++i) right += argmax(scores, i) == labels[i] ? 1 : 0;
    std::printf("step %4d: loss %.3f, %3d of %d right\n", step, loss(0, 0), right, kPoints);
  }
  draw_decision_boundary(net);
  return 0;
}
