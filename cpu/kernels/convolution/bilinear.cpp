// Bilinear resizing, and its gradient. nn/resample.cpp has the definition in ordinary ops.
//
// That definition makes two copies of the whole batch for each direction. This kernel makes one
// output row at a time. It interpolates between two input rows, which vectorises, and then
// interpolates along the result. The gradient runs the same steps in reverse, and adds to each
// element that the forward pass read.
#include <algorithm>
#include <cmath>

#include "kernels.hpp"
#include "loops/elements.hpp"
#include "opcodes/window.hpp"
#include "parallel.hpp"

namespace wick::cpu {

namespace {

// A linear interpolation: the two input positions that an output lies between.
template <class T>
struct Lerp {
  int64_t low;
  int64_t high;
  T weight;  // of the input at `high`

  T blend(T a, T b) const { return (1 - weight) * a + scalar::weigh(weight, b); }
  void backward(T dy, T& a, T& b) const {
    a += (1 - weight) * dy;
    b += scalar::weigh(weight, dy);
  }
};

template <class T>
void find_lerps(std::span<Lerp<T>> lerps, int64_t inputs, const Instruction& instruction) {
  const int64_t outputs = std::ssize(lerps);
  const Stretch stretch(inputs, outputs, instruction.scalar(1).integer() != 0,
                        instruction.scalar(2).real());
  for (int64_t i = 0; i < outputs; ++i) {
    const double place = std::clamp<double>(stretch.first + i * stretch.step, 0, inputs - 1);
    const auto low = static_cast<int64_t>(place);
    lerps[i] = {low, place > low ? low + 1 : low, static_cast<T>(place - low)};
  }
}

// In the backward pass, x and y stand for their gradients.
template <class T>
void resize(Context& context, const Instruction& instruction) {
  const bool is_forward = instruction.opcode == Opcode::bilinear;
  const View& x = is_forward ? instruction.input() : instruction.output();
  const View& y = is_forward ? instruction.output() : instruction.input();
  const Dims from = x.shape().last(2);
  const Dims to = y.shape().last(2);
  const Scratch<Lerp<T>> down(context, to[0]);
  const Scratch<Lerp<T>> across(context, to[1]);
  find_lerps(down, from[0], instruction);
  find_lerps(across, from[1], instruction);
  const int64_t width = from[1];
  parallel_for(context, y.layout.numel() / to.product(), 4 * to.product() + from.product(),
               [&](Context& own, int64_t begin, int64_t end) {
                 const Scratch<T> row(own, width);
                 T* out = reinterpret_cast<T*>(y.data()) + begin * to.product();
                 for (int64_t plane = begin; plane < end; ++plane) {
                   T* in = reinterpret_cast<T*>(x.data()) + plane * from.product();
                   if (!is_forward) std::fill_n(in, from.product(), T{0});
                   for (const Lerp<T> rows : down) {
                     T* low = in + rows.low * width;
                     T* high = in + rows.high * width;
                     if (is_forward) {
                       for (int64_t j = 0; j < width; ++j) row[j] = rows.blend(low[j], high[j]);
                       for (const Lerp<T>& at : across)
                         *out++ = at.blend(row[at.low], row[at.high]);
                     } else {
                       std::ranges::fill(row, T{0});
                       for (const Lerp<T>& at : across)
                         at.backward(*out++, row[at.low], row[at.high]);
                       for (int64_t j = 0; j < width; ++j) rows.backward(row[j], low[j], high[j]);
                     }
                   }
                 }
               });
}

}  // namespace

void run_bilinear(Context& context, const Instruction& instruction) {
  with_float_type(instruction.input().dtype, [&]<class T>(T) { resize<T>(context, instruction); });
}

}  // namespace wick::cpu
