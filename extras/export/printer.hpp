// Printer: one more backend, which prints each instruction's loops in place of running them.
//
// A kernel of the CPU has to find its sizes and strides when it runs. Here they are known, so they
// go into the text as numbers, and the C compiler can unroll and vectorize around them:
//
//   elementwise y [2, 3] <- x [2, 3], b [3]      for (long i0 = 0; i0 < 2; ++i0) {
//                                                  for (long i1 = 0; i1 < 3; ++i1) {
//                                                    y[i0 * 3 + i1] = x[i0 * 3 + i1] + b[i1];
//
// An index is therefore a piece of text, such as "i0" or "left + j". A loop of one turn is not
// printed, and its index is "0".
#pragma once

#include <fmt/format.h>

#include "expression.hpp"
#include "graph.hpp"

namespace wick::c {

using compiler::Task;
using compiler::Value;
using Indices = std::vector<std::string>;

class Printer {
 public:
  // `names` has a C array or pointer for each slot.
  Printer(const std::vector<std::string>& names, std::span<const Scalar> scalars)
      : names_(names), scalars_(scalars) {}

  // The fused opcodes that it prints, since their definitions would copy the image many times over.
  static bool accepts(Opcode fused) {
    return fused == Opcode::conv2d || fused == Opcode::conv2d_input || fused == Opcode::max_pool2d;
  }

  void print(const Task& task);

  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text += std::string(2 * depth_, ' ') + fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  std::string text;
  Expressions expressions;

 private:
  // Closes the braces that were opened during its life.
  class Scope {
   public:
    explicit Scope(Printer& printer) : printer_(printer), depth_(printer.depth_) {}
    ~Scope() { printer_.close_to(depth_); }

   private:
    Printer& printer_;
    int depth_;
  };

  void open(const std::string& head);
  void close_to(int depth);
  std::string loop(const std::string& name, int64_t count, int64_t step = 1);
  Indices loops(char letter, const Dims& shape);

  std::string element(const Value& x, const Indices& indices) const;
  std::string load(const Value& x, const Indices& indices, DType as);
  void store(const Value& y, const Indices& indices, const std::string& value, DType from);
  void run_program(const Task& task, std::vector<std::string> values, size_t first_input,
                   const Indices& indices);
  void for_each_tile(int64_t count, int64_t most, const auto& body);
  void add_to(const std::string& sum, const std::string& addend, DType compute);
  std::string pixel_loop(const Task& task, int direction, const std::string& at, Indices& taps);

  void elementwise(Task task);
  void foreach (const Task& task);
  void reduction(const Task& task);
  void matmul(const Task& task);
  void along_rows(const Task& task);
  void sort(const Task& task, const Indices& row);
  void check(const Task& task);
  void convolution(const Task& task);
  void max_pool(const Task& task);

  const std::vector<std::string>& names_;
  std::span<const Scalar> scalars_;
  int depth_ = 1;
};

}  // namespace wick::c
