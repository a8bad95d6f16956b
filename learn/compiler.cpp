// A compiler for tensor expressions: record the ops, fuse them, and interpret the result in tiles.
//
// An elementwise op does almost no arithmetic, so its time is that of one pass over memory. Nine
// ops are nine passes, unless something sees them all first. docs/course-compiler.md works through
// it.
//
//   g++ -std=c++20 -O3 -march=native learn/compiler.cpp -o /tmp/compiler && /tmp/compiler
//
// Read next: cuda.cpp, where the same ideas meet a GPU.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <memory>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

// ---- Recording: an op describes its work, and does none of it ----

constexpr int kLength = 1 << 23;  // of every tensor. That is 32 MiB, so a few overflow any cache

struct Storage {
  std::string name;
  std::vector<float> elements = std::vector<float>(kLength);
};
using Tensor = std::shared_ptr<Storage>;

enum class ScalarOp { load, constant, add, mul, minimum, maximum };

// One line of a Program. Its operands a and b are the results of earlier steps, by their numbers.
struct Step {
  ScalarOp op;
  int a = 0;
  int b = 0;
  float value = 0;          // of a constant
  Tensor source = nullptr;  // of a load
};

// What to do for each element. The last step gives the result.
using Program = std::vector<Step>;

struct Instruction {
  Tensor output;
  Program program;
};
using Queue = std::vector<Instruction>;

Queue recorded;

// A tensor or a plain number, as the step that fetches it.
struct Operand {
  Operand(const Tensor& x) : step{.op = ScalarOp::load, .source = x} {}
  Operand(float number) : step{.op = ScalarOp::constant, .value = number} {}
  Step step;
};

// The caller gets a tensor back at once, though its elements have yet to be computed.
Tensor dispatch(ScalarOp op, const Operand& a, const Operand& b) {
  Tensor y = std::make_shared<Storage>(Storage{"t" + std::to_string(recorded.size())});
  recorded.push_back({y, {a.step, b.step, {.op = op, .a = 0, .b = 1}}});
  return y;
}

Tensor operator+(const Operand& a, const Operand& b) { return dispatch(ScalarOp::add, a, b); }
Tensor operator*(const Operand& a, const Operand& b) { return dispatch(ScalarOp::mul, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return dispatch(ScalarOp::minimum, a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return dispatch(ScalarOp::maximum, a, b); }

// ---- Fusion: compute a temporary where it is needed, and never store it ----

bool reads(const Instruction& instruction, const Tensor& x) {
  return std::ranges::any_of(instruction.program, [&](const Step& s) { return s.source == x; });
}

// The producer's steps, and then the consumer's. A load of the producer's output is dropped, and
// whatever used that load uses the producer's last step. `moved` has each step's new number.
Program fuse_programs(const Instruction& producer, const Program& consumer) {
  Program fused = producer.program;
  const int produced = std::ssize(fused) - 1;
  std::vector<int> moved(consumer.size());
  for (size_t i = 0; i < consumer.size(); ++i) {
    Step step = consumer[i];
    if (step.source == producer.output) {
      moved[i] = produced;
      continue;
    }
    step.a = moved[step.a];
    step.b = moved[step.b];
    moved[i] = std::ssize(fused);
    fused.push_back(step);
  }
  return fused;
}

// A producer moves into its consumer if it has only one. With two, the work would be done twice.
// A tensor that the caller keeps has to be stored, so its instruction stays.
//
// The pass goes from the last instruction to the first. So two consumers that can become one have
// already done so by the time that their producer is looked at.
Queue fuse(Queue queue, const std::vector<Tensor>& kept) {
  for (int i = std::ssize(queue) - 1; i >= 0; --i) {
    const Instruction& producer = queue[i];
    const auto consumes = [&](const Instruction& other) { return reads(other, producer.output); };
    if (std::ranges::count(kept, producer.output) > 0) continue;
    if (std::ranges::count_if(queue, consumes) != 1) continue;

    Instruction& consumer = *std::ranges::find_if(queue, consumes);
    consumer.program = fuse_programs(producer, consumer.program);
    queue.erase(queue.begin() + i);
  }
  return queue;
}

// ---- The interpreter: every step for one tile of elements, then every step for the next ----

// The switch is paid once for a whole tile. Each loop is simple enough for the compiler to use
// SIMD.
void apply(ScalarOp op, const float* a, const float* b, float* y, int count) {
  switch (op) {
    case ScalarOp::add:
      for (int i = 0; i < count; ++i) y[i] = a[i] + b[i];
      break;
    case ScalarOp::mul:
      for (int i = 0; i < count; ++i) y[i] = a[i] * b[i];
      break;
    case ScalarOp::minimum:
      for (int i = 0; i < count; ++i) y[i] = std::min(a[i], b[i]);
      break;
    case ScalarOp::maximum:
      for (int i = 0; i < count; ++i) y[i] = std::max(a[i], b[i]);
      break;
    default:  // loads and constants need no arithmetic
      break;
  }
}

// Each step has one tile of scratch memory for its result. Every tile reuses that memory, so it
// stays in the L1 cache if tiles are small. Only the loads and the last step touch a tensor.
void run(const Instruction& instruction, int tile) {
  const Program& program = instruction.program;
  std::vector<std::vector<float>> scratch;
  for (const Step& step : program) scratch.emplace_back(tile, step.value);

  std::vector<float*> results(program.size());  // where each step's values for this tile are
  for (int start = 0; start < kLength; start += tile) {
    for (size_t i = 0; i < program.size(); ++i) {
      const Step& step = program[i];
      const Tensor& tensor = i + 1 == program.size() ? instruction.output : step.source;
      results[i] = tensor ? &tensor->elements[start] : scratch[i].data();
      apply(step.op, results[step.a], results[step.b], results[i], std::min(tile, kLength - start));
    }
  }
}

void launch(const Queue& plan, int tile) {
  for (const Instruction& instruction : plan) run(instruction, tile);
}

// ---- Using it ----

// Prints a line for each step of arithmetic. A v is a value that is never stored in a tensor.
void print(const Instruction& instruction) {
  constexpr const char* kNames[] = {"", "", "add", "mul", "minimum", "maximum"};
  std::vector<std::string> names;  // of each step's result
  const char* margin = "  instruction";
  for (const Step& step : instruction.program) {
    if (step.op == ScalarOp::load) {
      names.push_back(step.source->name);
    } else if (step.op == ScalarOp::constant) {
      names.push_back((std::ostringstream() << step.value).str());
    } else {
      const bool is_last = &step == &instruction.program.back();
      names.push_back(is_last ? instruction.output->name : "v" + std::to_string(names.size()));
      std::printf("%-14s%3s = %s(%s, %s)\n", std::exchange(margin, ""), names.back().c_str(),
                  kNames[static_cast<int>(step.op)], names[step.a].c_str(), names[step.b].c_str());
    }
  }
}

// A scale and a shift, the activation "hard swish", and the input added back. h is used twice.
Tensor layer(const Tensor& x) {
  const Tensor h = x * 2 + 1;
  const Tensor gate = minimum(maximum(h + 3, 0), 6) * (1.0F / 6);
  const Tensor activated = h * gate;
  return (activated + x) * 0.5F;
}

// What a perfect compiler would make of `layer`: one loop, with every temporary in a register.
void layer_by_hand(const float* x, float* y) {
  for (int i = 0; i < kLength; ++i) {
    const float h = x[i] * 2 + 1;
    const float gate = std::min(std::max(h + 3, 0.0F), 6.0F) * (1.0F / 6);
    y[i] = (h * gate + x[i]) * 0.5F;
  }
}

double median_ms(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times(5);
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    work();
    time = std::chrono::duration<double, std::milli>(Clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[2];
}

int main() {
  const Tensor x = std::make_shared<Storage>(Storage{"x"});
  for (int i = 0; i < kLength; ++i) x->elements[i] = (i % 601 - 300) / 100.0F;
  std::vector<float> expected(kLength);
  layer_by_hand(x->elements.data(), expected.data());

  const Tensor y = layer(x);  // nothing is computed yet
  const Queue plan = fuse(recorded, {y});
  std::puts("as queued");
  std::ranges::for_each(recorded, print);
  std::puts("as launched");
  std::ranges::for_each(plan, print);

  const std::pair<const char*, std::function<void()>> versions[] = {
      {"separate passes", [&] { launch(recorded, 256); }},
      {"fused, tiles of 1", [&] { launch(plan, 1); }},
      {"fused, tiles of 16", [&] { launch(plan, 16); }},
      {"fused, tiles of 256", [&] { launch(plan, 256); }},
      {"fused, tiles of 262144", [&] { launch(plan, 262144); }},
      {"a loop by hand", [&] { layer_by_hand(x->elements.data(), y->elements.data()); }}};
  for (const auto& [name, work] : versions) {
    std::ranges::fill(y->elements, 0);
    std::printf("%-23s %6.1f ms\n", name, median_ms(work));
    const auto is_near = [](float a, float b) { return std::abs(a - b) < 1e-5; };
    if (!std::ranges::equal(y->elements, expected, is_near)) {
      std::puts("wrong result");
      return 1;
    }
  }
  return 0;
}
