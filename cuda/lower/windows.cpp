// Lowering for convolution and pooling (kernels/windows.cuh).
//
// With im2col, a convolution and its two gradients are matmuls (nn/convolution.cpp). Lay the im2col
// columns of many images side by side, and each becomes one large matmul for a whole chunk of the
// batch, which is what cuBLAS is good at. For dw, that matmul also sums over the images:
//
//   y = w columns          d(columns) = w' dy          dw = dy columns'
//
// Here columns is [input channels * taps, images * outputs], and y is [channels, images * outputs].
//
// Two kinds of convolution need no im2col. For a 1 x 1 kernel, each image already is its im2col
// matrix. A depthwise convolution has direct kernels (kernels/depthwise.cuh).
#include <algorithm>

#include "launch.hpp"
#include "opcodes/window.hpp"

namespace wick::cuda {
namespace {

// A piece of the output: the same rectangle in each of some consecutive images.
struct Chunk {
  int64_t plane() const { return rows.count * columns.count; }
  bool starts_images() const { return rows.first == 0 && columns.first == 0; }

  Range images;
  Range rows;
  Range columns;
};

View part_of(const View& batch, const Chunk& chunk) {
  return batch.with(batch.layout.sliced(0, chunk.images.first, chunk.images.count)
                        .sliced(2, chunk.rows.first, chunk.rows.count)
                        .sliced(3, chunk.columns.first, chunk.columns.count));
}

// The pixels that the windows of some outputs cover. If they cover only padding, count <= 0.
Range reached_by(const Axis& axis, Range outputs) {
  const int64_t first = std::max<int64_t>(axis.pixel(outputs.first, 0), 0);
  const int64_t last = axis.pixel(outputs.first + outputs.count - 1, axis.taps - 1);
  return {first, std::min(last + 1, axis.pixels) - first};
}

void add_windows(KernelCall& call, const Window& window, Range rows, Range columns) {
  for (const auto& [axis, outputs] : {std::pair(window.down, rows), {window.across, columns}}) {
    call.add(axis.pixels, axis.taps, divisor_for(axis.stride), axis.padding, axis.dilation,
             outputs);
    call.allow_for(axis.padded());
  }
}

View reshaped(const View& x, const Dims& shape) { return x.with(x.layout.reshaped(shape).value()); }

// Returns false unless the convolution is depthwise, with a window that fits in registers.
bool lower_as_depthwise(const Instruction& in, const WindowOperands& operands, Target& target) {
  constexpr int64_t kMostTapBytes = 200;  // 7 x 7 in float32
  const Window& window = operands.window;
  const View& x = *operands.x;
  const View& w = *operands.w;
  const View& y = *operands.y;
  const int64_t inputs = x.shape()[1];
  if (w.shape()[1] > 1 || inputs == 1 || window.taps() * size_of(x.dtype) > kMostTapBytes)
    return false;
  const auto [images, channels, height, width] =
      std::array{y.shape()[0], y.shape()[1], y.shape()[2], y.shape()[3]};
  const int64_t multiplier = channels / inputs;
  const int64_t image = inputs * window.pixels();
  const auto launch = [&](KernelCall& call, int64_t blocks) {
    add_windows(call, window, {0, window.down.outputs()}, {0, window.across.outputs()});
    call.blocks = blocks;
    target.launch(call);
  };
  const auto down = static_cast<int>(window.down.taps);
  const auto across = static_cast<int>(window.across.taps);

  if (in.opcode == Opcode::conv2d) {
    const View* bias = in.inputs.back().view;
    KernelCall call("depthwise.cuh", "Depthwise", x.dtype, down, across);
    call.add(y.data(), x.data(), w.data(), bias != nullptr ? bias->data() : nullptr,
             y.layout.numel());
    call.add_loop({images, inputs, multiplier, height, width}, {{image, window.pixels(), 0, 0, 0},
                                                                {0, multiplier, 1, 0, 0},
                                                                {0, 0, 0, 1, 0},
                                                                {0, 0, 0, 0, 1}});
    launch(call, blocks_for(y.layout.numel()));
  } else if (in.opcode == Opcode::conv2d_input) {
    KernelCall call("depthwise.cuh", "DepthwiseInput", x.dtype);
    call.add(x.data(), y.data(), w.data(), multiplier, x.layout.numel());
    call.add_loop(x.shape(), {{channels * window.outputs(), multiplier * window.outputs(), 0, 0},
                              {0, multiplier * window.taps(), 0, 0},
                              {0, 0, 1, 0},
                              {0, 0, 0, 1}});
    launch(call, blocks_for(x.layout.numel()));
  } else {
    const int64_t length = images * window.outputs();
    const int64_t parts = parts_for(channels, length, {.size = kThreads});
    const View dw = reshaped(w, {1, w.layout.numel()});
    const View sums = parts > 1 ? target.temporary({parts, w.layout.numel()}, w.dtype) : dw;
    KernelCall call("depthwise.cuh", "DepthwiseWeight", x.dtype, down, across);
    call.add(sums.data(), x.data(), y.data(), multiplier, channels, parts, length);
    call.add_loop({images, height, width},
                  {{image, 0, 0}, {channels * window.outputs(), width, 1}, {0, 1, 0}, {0, 0, 1}});
    launch(call, blocks_for(parts * channels, 1));
    if (parts > 1) lower_reduction(Opcode::sum, dw, sums, target);
  }
  return true;
}

// Returns false unless the kernel is 1 x 1, and the images are large enough for a matmul each.
bool lower_as_pointwise(const Instruction& in, const WindowOperands& operands, Target& target) {
  const Window& window = operands.window;
  const int64_t images = operands.x->shape()[0];
  const int64_t inputs = operands.x->shape()[1];
  const int64_t outputs = operands.y->shape()[1];
  const int64_t plane = window.pixels();
  if (window.taps() > 1 || window.down.padding + window.across.padding > 0 ||
      window.outputs() != plane || operands.w->shape()[1] != inputs || plane < kWarp) {
    return false;
  }
  const View x = reshaped(*operands.x, {images, inputs, plane});
  const View y = reshaped(*operands.y, {images, outputs, plane});
  const View w = reshaped(*operands.w, {1, outputs, inputs});
  const View* bias = in.inputs.back().view;

  if (in.opcode == Opcode::conv2d_input) {
    multiply(x, transposed(w), y, in.tf32, target);
  } else if (in.opcode == Opcode::conv2d) {
    const View column = bias != nullptr ? reshaped(*bias, {outputs, 1}) : View();
    multiply(y, w, x, in.tf32, target, bias != nullptr ? &column : nullptr);
  } else {
    // Each image gives a whole dw, and those are then summed. With small images and many channels,
    // that moves more memory than copying x and dy would, so the im2col path is better.
    const int64_t bytes = images * outputs * inputs * size_of(w.dtype);
    if (outputs * inputs > plane * (outputs + inputs) || bytes > 4 * kScratchBytes) return false;
    const View each = target.temporary({images, outputs, inputs}, w.dtype);
    multiply(each, y, transposed(x), in.tf32, target);
    lower_reduction(Opcode::sum, w, each, target);
  }
  return true;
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
    // A chunk is whole images, if one fits in the scratch memory. Otherwise it is some rows of one
    // image, or part of a row.
    int64_t room = kScratchBytes / (groups_ * std::max(depth_, outputs_) * size_of(x_.dtype));
    for (const int64_t d : {3, 2, 0}) {
      largest_[d] = std::clamp<int64_t>(room, 1, y_.shape()[d]);
      room /= y_.shape()[d];
    }
    columns_ = target.temporary({groups_ * depth_ * largest_.product()}, x_.dtype);
    rows_ = target.temporary({groups_ * outputs_ * largest_.product()}, x_.dtype);
  }

  void output() const {
    const View* bias = in_.inputs.back().view;
    for_each_chunk([&](const Chunk& chunk) {
      KernelCall call("windows.cuh", "Im2col", x_.dtype, 1);
      const View columns = add_im2col(call, columns_, x_, window_, chunk);
      target_.launch(call);
      const View result = as_matrices(rows_, outputs_, chunk);
      multiply(result, w_, columns, in_.tf32, target_);

      // The matmul's result has the channels outermost, while y has the images outermost.
      View to = part_of(y_, chunk);
      to.layout = to.layout.transposed(0, 1);
      const View from = reshaped(result, to.shape());
      if (bias == nullptr) return copy(to, from, target_);
      map(Program::cached<2>(std::plus()), x_.dtype, {to},
          {from, reshaped(*bias, {y_.shape()[1], 1, 1, 1})}, target_);
    });
  }

  void input_gradient() const {
    if (splits_images()) map(Program::identity(), x_.dtype, {x_}, {Scalar(0)}, target_);
    for_each_chunk([&](const Chunk& chunk) {
      const int64_t images = chunk.images.count;
      const int64_t plane = chunk.plane();
      if (groups_ == 1) {  // as a batched matmul that shares w, this reads dy in place
        multiply(columns_.with(Layout::contiguous({images, depth_, plane})), transposed(w_),
                 reshaped(part_of(y_, chunk), {images, outputs_, plane}), in_.tf32, target_);
        return col2im(chunk, depth_ * plane, plane);
      }
      KernelCall call("windows.cuh", "Im2col", x_.dtype, 1);
      const View dy = add_im2col(call, rows_, y_, single_taps(), chunk);
      target_.launch(call);
      multiply(as_matrices(columns_, depth_, chunk), transposed(w_), dy, in_.tf32, target_);
      col2im(chunk, plane, images * plane);
    });
  }

  void weight_gradient() const {
    for_each_chunk([&](const Chunk& chunk) {
      KernelCall call("windows.cuh", "Im2col", x_.dtype, 2);
      const View columns = add_im2col(call, columns_, x_, window_, chunk);
      const View dy = add_im2col(call, rows_, y_, single_taps(), chunk);
      target_.launch(call);
      const bool is_first = chunk.images.first == 0 && chunk.starts_images();
      const View part = is_first ? w_ : target_.temporary(w_.shape(), w_.dtype);
      multiply(part, dy, transposed(columns), in_.tf32, target_);
      if (!is_first) map(Program::cached<2>(std::plus()), w_.dtype, {w_}, {w_, part}, target_);
    });
  }

 private:
  bool splits_images() const { return largest_.last(2) != y_.shape().last(2); }

  // With a 1 x 1 window, im2col of dy just reorders dy to have its channels outermost.
  Window single_taps() const { return {{y_.shape()[2], 1, 1, 0}, {y_.shape()[3], 1, 1, 0}}; }

  View as_matrices(const View& room, int64_t rows, const Chunk& chunk) const {
    return room.with(Layout::contiguous({groups_, rows, chunk.images.count * chunk.plane()}));
  }

  // Adds a problem to a call of Im2col, and returns the matrices that the kernel will write.
  View add_im2col(KernelCall& call, const View& room, const View& from, const Window& window,
                  const Chunk& chunk) const {
    const auto& [down, across] = window;
    const int64_t channels = from.shape()[1];
    const Dims shape{channels,           down.taps,        across.taps,
                     chunk.images.count, chunk.rows.count, chunk.columns.count};
    call.add(room.data(), from.with(from.layout.selected(0, chunk.images.first)).data(),
             shape.product());
    call.add_loop(shape, {{window.pixels(), 0, 0, channels * window.pixels(), 0, 0},
                          {0, down.dilation, 0, 0, down.stride, 0},
                          {0, 0, across.dilation, 0, 0, across.stride}});
    add_windows(call, window, chunk.rows, chunk.columns);
    call.blocks = std::max(call.blocks, blocks_for(shape.product()));
    return as_matrices(room, channels / groups_ * window.taps(), chunk);
  }

  // Turns d(columns), which has these strides, into dx. A chunk that is part of an image adds to
  // just the pixels that its windows cover, some of which the adjacent chunks cover too.
  void col2im(const Chunk& chunk, int64_t image_stride, int64_t tap_stride) const {
    Chunk pixels{chunk.images, {0, window_.down.pixels}, {0, window_.across.pixels}};
    if (splits_images()) {
      pixels.rows = reached_by(window_.down, chunk.rows);
      pixels.columns = reached_by(window_.across, chunk.columns);
      if (pixels.rows.count <= 0 || pixels.columns.count <= 0) return;
    }
    const View dx = part_of(x_, pixels);
    KernelCall call("windows.cuh", "Col2im", dx.dtype);
    call.add(dx.data(), columns_.data(), dx.layout.numel());
    call.add_loop(dx.shape(), {dx.layout.strides,
                               {image_stride, window_.taps() * tap_stride, 0, 0},
                               {0, 0, 1, 0},
                               {0, 0, 0, 1}});
    call.add(pixels.rows.first, pixels.columns.first);
    add_windows(call, window_, chunk.rows, chunk.columns);
    call.add(tap_stride, int64_t{splits_images()});
    call.blocks = blocks_for(dx.layout.numel());
    target_.launch(call);
  }

  template <class Visit>
  void for_each_chunk(const Visit& visit) const {
    const auto piece = [&](int64_t d, int64_t first) {
      return Range{first, std::min(largest_[d], y_.shape()[d] - first)};
    };
    for (int64_t image = 0; image < y_.shape()[0]; image += largest_[0]) {
      for (int64_t row = 0; row < y_.shape()[2]; row += largest_[2]) {
        for (int64_t column = 0; column < y_.shape()[3]; column += largest_[3]) {
          visit(Chunk{piece(0, image), piece(2, row), piece(3, column)});
        }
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
  int64_t depth_;    // rows in a group's im2col matrix
  View w_;
  Dims largest_{1, 1, 1, 1};  // the shape of one channel of y, in a chunk
  View columns_;              // scratch memory for a chunk's im2col matrix
  View rows_;                 // and for its y, with the channels outermost
};

}  // namespace

void lower_convolution(const Instruction& instruction, Target& target) {
  const WindowOperands operands(instruction);
  if (lower_as_depthwise(instruction, operands, target) ||
      lower_as_pointwise(instruction, operands, target))
    return;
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
  const View* argmax =
      instruction.outputs.size() > 1 ? &instruction.output(1) : instruction.inputs.back().view;
  const Dims plane = to.shape().last(2);
  const Window window = WindowOperands(instruction).window;

  KernelCall call("windows.cuh", is_forward ? "Pool" : "Unpool", is_max, to.dtype);
  call.add(to.data(), from.data(), argmax != nullptr ? argmax->data() : nullptr, to.layout.numel());
  call.add_loop({to.layout.numel() / plane.product(), plane[0], plane[1]},
                {{from.shape().last(2).product(), 0, 0}, {0, 1, 0}, {0, 0, 1}});
  add_windows(call, window, {0, window.down.outputs()}, {0, window.across.outputs()});
  call.blocks = blocks_for(to.layout.numel());
  target.launch(call);
}

}  // namespace wick::cuda
