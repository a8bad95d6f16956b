// Lowering for convolution and pooling (kernels/windows.cuh).
//
// A convolution and its two gradients are matrix products (nn/convolution.cpp). Lay the columns of
// many images side by side, and each is one large product for a whole chunk of the batch, which is
// what cuBLAS is good at. For dw, that product also does the sum over the images:
//
//   y = w columns          d(columns) = w' dy          dw = dy columns'
//
// where columns is [taps of all channels, images outputs], and y is [channels, images outputs].
#include <algorithm>

#include "launch.hpp"
#include "window.hpp"

namespace wick::cuda {
namespace {

// Some images, and the same rows of outputs in each.
struct Chunk {
  int64_t first_image;
  int64_t images;
  int64_t first_row;
  int64_t rows;
};

void add_windows(KernelCall& call, const Window& window, int64_t first_row, int64_t rows) {
  const auto add_slide = [&](const Axis& axis, int64_t first, int64_t count) {
    call.add(axis.pixels, axis.taps, divisor_for(axis.stride), axis.padding, axis.dilation, first,
             count);
    call.allow_for(axis.padded());
  };
  add_slide(window.down, first_row, rows);
  add_slide(window.across, 0, window.across.outputs());
}

class Convolution {
 public:
  Convolution(const Instruction& in, Target& target)
      : in_(in),
        target_(target),
        operands_(in),
        window_(operands_.window),
        x_(*operands_.x),
        y_(*operands_.y),
        groups_(x_.shape()[1] / operands_.w->shape()[1]),
        outputs_(y_.shape()[1] / groups_),
        depth_(operands_.w->shape().last(3).product()),
        w_(reshaped(*operands_.w, {groups_, outputs_, depth_})) {
    // Whole images if one fits in the scratch memory, and otherwise some rows of one.
    const int64_t row_bytes = groups_ * std::max(depth_, outputs_) * width() * size_of(x_.dtype);
    const int64_t rows = std::max<int64_t>(kScratchBytes / row_bytes, 1);
    most_rows_ = std::min(rows, window_.down.outputs());
    most_images_ = std::min(rows / most_rows_, x_.shape()[0]);
    const int64_t most_columns = most_images_ * most_rows_ * width();
    columns_ = target.temporary({groups_ * depth_ * most_columns}, x_.dtype);
    rows_ = target.temporary({groups_ * outputs_ * most_columns}, x_.dtype);
  }

  void output() const {
    const View* bias = in_.inputs.back().view;
    for_each_chunk([&](const Chunk& chunk) {
      KernelCall call("windows.cuh", "GatherPatches", x_.dtype, 1);
      const View columns = gather(call, columns_, x_, window_, chunk);
      target_.launch(call);
      const View product = as_matrices(rows_, outputs_, chunk);
      multiply(product, w_, columns, in_.tf32, target_);

      // The product has its channels outermost, and y its images.
      const View to = y_.with(y_.layout.sliced(0, chunk.first_image, chunk.images)
                                  .sliced(2, chunk.first_row, chunk.rows)
                                  .transposed(0, 1));
      const View from = reshaped(product, to.shape());
      if (bias == nullptr) return copy(to, from, target_);
      map(Program::cached<2>(std::plus()), x_.dtype, {to},
          {from, reshaped(*bias, {y_.shape()[1], 1, 1, 1})}, target_);
    });
  }

  void input_gradient() const {
    for_each_chunk([&](const Chunk& chunk) {
      const int64_t plane = chunk.rows * width();
      if (groups_ == 1) {  // as a batch of products that share w, dy can be read where it lies
        const Layout part = y_.layout.sliced(0, chunk.first_image, chunk.images)
                                .sliced(2, chunk.first_row, chunk.rows);
        multiply(columns_.with(Layout::contiguous({chunk.images, depth_, plane})), transposed(w_),
                 reshaped(y_.with(part), {chunk.images, outputs_, plane}), in_.tf32, target_);
        return add_back(chunk, depth_ * plane, plane);
      }
      KernelCall call("windows.cuh", "GatherPatches", x_.dtype, 1);
      const View dy = gather(call, rows_, y_, single_taps(), chunk);
      target_.launch(call);
      multiply(as_matrices(columns_, depth_, chunk), transposed(w_), dy, in_.tf32, target_);
      add_back(chunk, plane, chunk.images * plane);
    });
  }

  void weight_gradient() const {
    for_each_chunk([&](const Chunk& chunk) {
      KernelCall call("windows.cuh", "GatherPatches", x_.dtype, 2);
      const View columns = gather(call, columns_, x_, window_, chunk);
      const View dy = gather(call, rows_, y_, single_taps(), chunk);
      target_.launch(call);
      const bool is_first = chunk.first_image == 0 && chunk.first_row == 0;
      const View part = is_first ? w_ : target_.temporary(w_.shape(), w_.dtype);
      multiply(part, dy, transposed(columns), in_.tf32, target_);
      if (!is_first) map(Program::cached<2>(std::plus()), w_.dtype, {w_}, {w_, part}, target_);
    });
  }

 private:
  static View reshaped(const View& x, const Dims& shape) {
    return x.with(x.layout.reshaped(shape).value());
  }

  int64_t width() const { return window_.across.outputs(); }

  // Through a window of one tap, the "columns" of dy are dy itself with its channels outermost.
  Window single_taps() const { return {{window_.down.outputs(), 1, 1, 0}, {width(), 1, 1, 0}}; }

  View as_matrices(const View& room, int64_t rows, const Chunk& chunk) const {
    return room.with(Layout::contiguous({groups_, rows, chunk.images * chunk.rows * width()}));
  }

  // Adds a job to a GatherPatches, and returns the matrices that it will write.
  View gather(KernelCall& call, const View& room, const View& from, const Window& window,
              const Chunk& chunk) const {
    const auto& [down, across] = window;
    const int64_t channels = from.shape()[1];
    const Dims shape{channels, down.taps, across.taps, chunk.images, chunk.rows, width()};
    call.add(room.data(), from.with(from.layout.selected(0, chunk.first_image)).data(),
             shape.product());
    call.add_loop(shape, {{window.pixels(), 0, 0, channels * window.pixels(), 0, 0},
                          {0, down.dilation, 0, 0, down.stride, 0},
                          {0, 0, across.dilation, 0, 0, across.stride}});
    add_windows(call, window, chunk.first_row, chunk.rows);
    call.blocks = std::max(call.blocks, blocks_for(shape.product()));
    return as_matrices(room, channels / groups_ * window.taps(), chunk);
  }

  // From d(columns), which has these strides, to dx.
  void add_back(const Chunk& chunk, int64_t image_stride, int64_t tap_stride) const {
    const View dx = x_.with(x_.layout.sliced(0, chunk.first_image, chunk.images));
    KernelCall call("windows.cuh", "AddPatches", dx.dtype);
    call.add(dx.data(), columns_.data(), dx.layout.numel());
    call.add_loop(dx.shape(),
                  {{image_stride, window_.taps() * tap_stride, 0, 0}, {0, 0, 1, 0}, {0, 0, 0, 1}});
    add_windows(call, window_, chunk.first_row, chunk.rows);
    call.add(tap_stride, int64_t{chunk.first_row > 0});
    call.blocks = blocks_for(dx.layout.numel());
    target_.launch(call);
  }

  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    const int64_t images = x_.shape()[0];
    const int64_t rows = window_.down.outputs();
    for (int64_t image = 0; image < images; image += most_images_) {
      for (int64_t row = 0; row < rows; row += most_rows_) {
        visit(Chunk{image, std::min(most_images_, images - image), row,
                    std::min(most_rows_, rows - row)});
      }
    }
  }

  const Instruction& in_;
  Target& target_;
  WindowOperands operands_;
  const Window& window_;
  const View& x_;  // one of x, y and w is the result, and each may be a gradient
  const View& y_;
  int64_t groups_;
  int64_t outputs_;  // channels in a group
  int64_t depth_;    // rows in a group's matrix of columns
  View w_;
  int64_t most_rows_;  // in a chunk
  int64_t most_images_;
  View columns_;  // room for a chunk's columns
  View rows_;     // and for its y, with the channels outermost
};

}  // namespace

void lower_convolution(const Instruction& instruction, Target& target) {
  const Convolution convolution(instruction, target);
  if (instruction.opcode == Opcode::conv2d_input) return convolution.input_gradient();
  if (instruction.opcode == Opcode::conv2d_weight) return convolution.weight_gradient();
  convolution.output();
}

void lower_pooling(const Instruction& instruction, Target& target) {
  const Opcode opcode = instruction.opcode;
  const bool is_forward = opcode == Opcode::max_pool2d || opcode == Opcode::avg_pool2d;
  const bool is_max = opcode == Opcode::max_pool2d || opcode == Opcode::max_pool2d_input;
  const View& to = instruction.output();
  const View& from = instruction.input();
  const View* winner =
      instruction.outputs.size() > 1 ? &instruction.output(1) : instruction.inputs.back().view;
  const Dims plane = to.shape().last(2);
  const Window window = WindowOperands(instruction).window;

  KernelCall call("windows.cuh", is_forward ? "Pool" : "Unpool", is_max, to.dtype);
  call.add(to.data(), from.data(), winner != nullptr ? winner->data() : nullptr, to.layout.numel());
  call.add_loop({to.layout.numel() / plane.product(), plane[0], plane[1]},
                {{from.shape().last(2).product(), 0, 0}, {0, 1, 0}, {0, 0, 1}});
  add_windows(call, window, 0, window.down.outputs());
  call.blocks = blocks_for(to.layout.numel());
  target.launch(call);
}

}  // namespace wick::cuda
