// Exercise 12: a fusion pass. Read docs/course-compiler.md.
//
// Here a tensor is one letter, and an instruction is a line such as `t = x * y`. Its formula is
// text in postfix order, where an operator follows its two operands:
//
//   x * y          "xy*"
//   (x * y) + z    "xy*z+"
//
// So to fuse a producer into a consumer, replace the producer's letter in the consumer's formula
// with the producer's whole formula, and drop the producer. Write the pass that decides when to do
// that. It must leave as few instructions as it can, under three conditions:
//
// 1. The tensors in `kept` end with the values that they would have had.
// 2. No arithmetic is repeated. Fuse only a result that is read exactly once; "aa*" reads twice.
// 3. Unlike in the course, an instruction may overwrite a tensor in place, as `x = x + y` does. A
//    fused formula runs later than it was written, and must still see the same values.
#include <map>

#include "check.hpp"

struct Instruction {
  char output;
  std::string formula;
};
using Queue = std::vector<Instruction>;

// ---- Your code ----
Queue fuse(Queue queue, const std::string& kept) { return queue; }
// ---- End of your code ----

// Runs the queue on tensors of one element, and returns the kept ones.
check::Numbers run(const Queue& queue, const std::string& kept) {
  std::map<char, double> tensors = {{'x', 2}, {'y', 3}, {'z', 5}};
  for (const auto& [output, formula] : queue) {
    std::vector<double> stack;
    for (const char symbol : formula) {
      if (symbol != '+' && symbol != '*') {
        stack.push_back(tensors[symbol]);
        continue;
      }
      const double b = stack.back();
      stack.pop_back();
      stack.back() = symbol == '+' ? stack.back() + b : stack.back() * b;
    }
    tensors[output] = stack.back();
  }
  check::Numbers values;
  for (const char name : kept) values.push_back(tensors[name]);
  return values;
}

int operations_in(const Queue& queue) {
  int count = 0;
  for (const Instruction& instruction : queue) count += instruction.formula.size() / 2;
  return count;
}

void try_case(const char* name, const Queue& queue, const std::string& kept, int fewest) {
  std::printf("%s\n", name);
  const Queue fused = fuse(queue, kept);
  check::expect("kept values", run(fused, kept), run(queue, kept));
  check::expect_at_most("instructions", fused.size(), fewest);
  check::expect_at_most("operations", operations_in(fused), operations_in(queue));
}

int main() {
  try_case("A chain", {{'a', "xy*"}, {'b', "az+"}, {'c', "yb*"}}, "c", 1);
  try_case("A kept tensor in a chain", {{'a', "xy*"}, {'b', "az+"}, {'c', "yb*"}}, "ac", 2);
  try_case("Two readers", {{'a', "xy*"}, {'b', "az+"}, {'c', "ay+"}, {'d', "bc*"}}, "d", 2);
  try_case("An input is overwritten before the consumer runs",
           {{'a', "xy*"}, {'x', "xz+"}, {'b', "ax+"}}, "bx", 3);
  try_case("The same, further from the producer",
           {{'a', "xy*"}, {'c', "yz+"}, {'x', "xz+"}, {'b', "ax+"}}, "bcx", 4);
  try_case("Two reads in one formula", {{'a', "xy*"}, {'b', "aa*"}}, "b", 2);
  try_case("The consumer itself overwrites an input", {{'a', "yz*"}, {'y', "ya+"}}, "y", 1);
  try_case("A temporary is overwritten, and then kept", {{'a', "xy*"}, {'a', "az+"}, {'b', "ay*"}},
           "ab", 2);
  return check::verdict();
}
