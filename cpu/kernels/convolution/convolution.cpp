// Convolution and its two gradients, each as matmuls on one region of outputs at a time.
//
// nn/convolution.cpp derives the three matmuls from the *im2col matrix*, called `columns` here,
// which has a column of input pixels for each output position. Only one block of that matrix
// exists at a time (im2col.hpp). It plays a different part in each matmul c = a b:
//
//   c                 a          b
//   y             =   w          columns
//   dw'           =   columns    dy'
//   d(columns)    =   w'         dy
//
// In the last, the rows of c overlap in memory, so the matmul itself does part of the summation
// (col2im) that turns d(columns) into dx. Each group of channels is a separate convolution.
#include "depthwise.hpp"
#include "im2col.hpp"
#include "loops/elements.hpp"
#include "matmul/pair_dot.hpp"

namespace wick::cpu {

namespace {

// A 1 x 1 kernel that skips no pixel can view the image as one long row, which copies faster.
Window simplified(const Window& window) {
  if (window.taps() > 1 || window.down.padding > 0 || window.across.padding > 0 ||
      window.outputs() != window.pixels()) {
    return window;
  }
  return {{1, 1, 1, 0}, {window.pixels(), 1, 1, 0}};
}

// Regions of at most `most` outputs. The rows of a region share im2col strips, so a wide image is
// cut into regions several rows tall, and not into single rows. Small images share a region.
Regions regions_of(int64_t images, const Window& window, int64_t most) {
  const int64_t height = window.down.outputs();
  const int64_t width = window.across.outputs();
  const int64_t wanted_rows = std::min<int64_t>(height, window.down.taps == 1 ? 1 : 4);
  const int64_t columns = even_piece(width, most / wanted_rows);
  const int64_t rows = even_piece(height, most / columns);
  return {{images, height, width}, {even_piece(images, most / (rows * columns)), rows, columns}};
}

template <class T>
class Convolver {
 public:
  Convolver(Context& context, const WindowOperands& operands, bool holds_pairs)
      : context_(context),
        holds_pairs_(holds_pairs),
        x_(elements_of<T>(*operands.x)),
        w_(elements_of<T>(*operands.w)),
        y_(elements_of<T>(*operands.y)),
        window_(simplified(operands.window)),
        inputs_(operands.w->shape()[1]),
        groups_(operands.x->shape()[1] / inputs_),
        outputs_(operands.w->shape()[0] / groups_),
        depth_(inputs_ * window_.taps()),
        x_stride_(groups_ * inputs_ * window_.pixels()),
        plane_(window_.outputs()),
        regions_(regions_of(operands.x->shape()[0], window_, kMostColumns)) {
    // As for matmul, a multiply-add in the micro-kernel counts as a sixteenth of an elementwise op.
    const double cost = static_cast<double>(operands.y->layout.numel()) * (depth_ / 16.0 + 1);
    threads_ =
        threads_for(context, std::min<double>(cost, kMaxElements) + operands.x->layout.numel());
  }

  // A task is some output channels of one region.
  void output(const T* bias) const {
    const int64_t tasks = regions_.count() * groups_;
    const int64_t share = ceil_div(outputs_, parts_for_balance(tasks, threads_));
    const int64_t size = even_piece(share, kMostChannels);
    const int64_t parts = ceil_div(outputs_, size);
    share_tasks<Workspace>(context_, tasks * parts, threads_, [&](Workspace& work, int64_t task) {
      const int64_t group = task / parts % groups_;
      output_block(work, regions_[task / parts / groups_], group,
                   channels_of(group, size, task % parts), bias);
    });
  }

  // Neighbouring regions add to the same pixels, so a task is some input channels of whole images.
  void input_gradient() const {
    const int64_t tasks = regions_.along(0) * groups_;
    const int64_t size = ceil_div(inputs_, parts_for_balance(tasks, threads_));
    const int64_t parts = ceil_div(inputs_, size);
    share_tasks<Workspace>(context_, tasks * parts, threads_, [&](Workspace& work, int64_t task) {
      const int64_t group = task / parts % groups_;
      const Range inputs = piece_of(inputs_, size, task % parts);
      const Range regions{task / parts / groups_ * regions_.per_image(), regions_.per_image()};
      const Range images = regions_[regions.first].images;
      for (int64_t image = images.first; image < images.end(); ++image) {
        std::fill_n(x_of(group) + image * x_stride_ + inputs.first * window_.pixels(),
                    inputs.count * window_.pixels(), T{0});
      }
      for (int64_t r = regions.first; r < regions.end(); ++r) {
        add_input_gradient(work, regions_[r], group, inputs);
      }
    });
  }

  // A task is one block of dw.
  void weight_gradient() const {
    const int64_t height = even_piece(outputs_, kMostChannels, kTileColumns<T>);
    const int64_t width = block_depth(depth_);
    const int64_t down = ceil_div(outputs_, height);
    const int64_t across = ceil_div(depth_, width);
    const auto sum_block = [&](Workspace& work, T* dw, int64_t block, Range regions) {
      const int64_t group = block / across / down;
      const Range channels = channels_of(group, height, block / across % down);
      const Range taps = piece_of(depth_, width, block % across);
      weight_gradient_block(work, {dw + channels.first * depth_ + taps.first, depth_, 1}, regions,
                            group, channels, taps);
    };
    sum_over_regions<Workspace>(context_, std::span(w_, groups_ * outputs_ * depth_),
                                groups_ * down * across, regions_.count(), threads_, sum_block);
  }

 private:
  static constexpr int64_t kLanes = kPacketSize<T>;
  static constexpr int64_t kMostChannels = 256;  // of the output, in one block
  static constexpr int64_t kMostDepth = Im2col<T>::kMostRows;
  static constexpr int64_t kMostColumns = Im2col<T>::kMostColumns;
  // Rows in the workspace are an odd number of cache lines apart, to avoid cache conflict misses.
  static constexpr int64_t kYStride = kMostColumns + Im2col<T>::kCacheLine;
  static constexpr int64_t kWStride = kMostDepth + Im2col<T>::kCacheLine;

  struct Workspace {
    Im2col<T> columns;
    alignas(64) T y[kMostChannels * kYStride];  // a block of y or dy, in im2col column order
    alignas(64) T w[kMostChannels * kWStride];  // a block of w or dw'
    alignas(64) T panel[kMostColumns * kTileColumns<T>];  // some channels of dy'
  };

  // The only arithmetic on the operands. The rest of this class just moves their elements, so it
  // works unchanged when each element is a pair of bfloat16s (pair_dot.hpp).
  void multiply(auto... arguments) const {
    if constexpr (std::is_same_v<T, Pair>) {
      if (holds_pairs_)
        return with_pair_dot([&]<class Dot>(Dot) { multiply_tiles<T, Dot>(arguments...); });
    }
    multiply_tiles<T>(arguments...);
  }

  T* x_of(int64_t group) const { return x_ + group * inputs_ * window_.pixels(); }

  // Piece `index` of a group's output channels, numbered among the channels of all groups.
  Range channels_of(int64_t group, int64_t size, int64_t index) const {
    const Range piece = piece_of(outputs_, size, index);
    return {group * outputs_ + piece.first, piece.count};
  }

  // How many im2col rows go in a block: whole channels if possible, so no strip is copied twice.
  int64_t block_depth(int64_t total) const {
    const int64_t unit = window_.taps() <= kMostDepth ? window_.taps() : 1;
    return even_piece(total, kMostDepth / unit * unit, unit);
  }

  T* y_at(int64_t image, int64_t channel, const Region& region) const {
    return y_ + (image * groups_ * outputs_ + channel) * plane_ +
           region.rows.first * window_.across.outputs() + region.columns.first;
  }

  // Whether each channel of the region is contiguous in y, and so already in im2col column order.
  bool is_one_stretch(const Region& region) const {
    return region.images.count == 1 &&
           (region.rows.count == 1 || region.columns.count == window_.across.outputs());
  }

  // Calls visit(workspace pointer, y pointer, count) on contiguous stretches that together cover
  // `channels` of the region.
  void for_each_stretch(T* block, const Region& region, Range channels, const auto& visit) const {
    const int64_t rows = is_one_stretch(region) ? 1 : region.rows.count;
    const int64_t line = region.size() / rows;
    const int64_t count = line / region.images.count;
    const int64_t width = window_.across.outputs();
    for (int64_t image = 0; image < region.images.count; ++image) {
      T* const y = y_at(region.images.first + image, channels.first, region);
      for (int64_t i = 0; i < channels.count; ++i) {
        T* const start = block + i * kYStride + image * count;
        T* const plane = y + i * plane_;
        for (int64_t row = 0; row < rows; ++row)
          visit(start + row * line, plane + row * width, count);
      }
    }
  }

  // Copies a block of dy to the workspace, with zeros to fill the last vector of each row.
  Matrix<const T> load_dy(Workspace& work, const Region& region, Range channels) const {
    for (int64_t i = 0; i < channels.count; ++i) {
      std::fill_n(work.y + i * kYStride + region.size(), kLanes, T{0});
    }
    for_each_stretch(work.y, region, channels,
                     [](T* to, const T* from, int64_t count) { copy_row(to, from, count); });
    return {work.y, kYStride, 1};
  }

  void output_block(Workspace& work, const Region& region, int64_t group, Range channels,
                    const T* bias) const {
    const bool in_place = is_one_stretch(region);
    const Matrix<T> y =
        in_place ? Matrix<T>{y_at(region.images.first, channels.first, region), plane_, 1}
                 : Matrix<T>{work.y, kYStride, 1};
    for (int64_t i = 0; i < channels.count && bias != nullptr; ++i) {
      std::fill_n(&y(i, 0), region.size(), T{bias[channels.first + i]});
    }
    const Matrix<const T> w{w_ + channels.first * depth_, depth_, 1};
    const int64_t depth = block_depth(depth_);
    for (int64_t p = 0; p < depth_; p += depth) {
      const Range taps{p, std::min(depth, depth_ - p)};
      work.columns.arrange(window_, region, taps);
      work.columns.gather(x_of(group), x_stride_);
      multiply(w.from(0, p), work.columns.matrix(), y, channels.count, taps.count, region.size(),
               p > 0 || bias != nullptr);
    }
    if (in_place) return;
    for_each_stretch(work.y, region, channels,
                     [](const T* from, T* to, int64_t count) { copy_row(to, from, count); });
  }

  void add_input_gradient(Workspace& work, const Region& region, int64_t group,
                          Range inputs) const {
    const Range rows{inputs.first * window_.taps(), inputs.count * window_.taps()};
    const int64_t depth = block_depth(rows.count);
    const int64_t height = even_piece(outputs_, kMostChannels);
    for (int64_t part = 0; part * height < outputs_; ++part) {
      const Range channels = channels_of(group, height, part);
      const Matrix<const T> dy = load_dy(work, region, channels);
      for (int64_t p = rows.first; p < rows.end(); p += depth) {
        const Range taps{p, std::min(depth, rows.end() - p)};
        // The matmul reads w by columns, and distant rows would evict one another. So pack w first.
        for (int64_t i = 0; i < channels.count; ++i) {
          copy_row(work.w + i * kWStride, w_ + (channels.first + i) * depth_ + p, taps.count);
        }
        work.columns.arrange(window_, region, taps);
        work.columns.clear();
        multiply(Matrix<const T>{work.w, 1, kWStride}, dy, work.columns.matrix(), taps.count,
                 channels.count, region.size(), true);
        work.columns.add_to(x_of(group), x_stride_);
      }
    }
  }

  void weight_gradient_block(Workspace& work, Matrix<T> dw, Range regions, int64_t group,
                             Range channels, Range taps) const {
    const Matrix<T> sums{work.w, round_up(channels.count, kLanes), 1};  // dw'
    std::fill_n(sums.data, taps.count * sums.row_stride, T{0});
    for (int64_t r = regions.first; r < regions.end(); ++r) {
      const Region region = regions_[r];
      work.columns.arrange(window_, region, taps);
      work.columns.gather(x_of(group), x_stride_);
      for (int64_t j = 0; j < channels.count; j += kTileColumns<T>) {
        const Range panel{channels.first + j, std::min(kTileColumns<T>, channels.count - j)};
        add_weight_gradient(work, sums.from(0, j), region, panel, taps.count);
      }
    }
    copy_transposed(dw.data, dw.row_stride, sums.data, sums.row_stride, channels.count, taps.count);
  }

  // sums += columns dy', for as many channels as one tile is wide.
  void add_weight_gradient(Workspace& work, Matrix<T> sums, const Region& region, Range channels,
                           int64_t taps) const {
    const Matrix<const T> dy = load_dy(work, region, channels);
    const ListedRows<T> columns = work.columns.matrix();
    const int64_t n = region.size();
    // The micro-kernel's vectors run along the channels, so a few channels would leave most lanes
    // idle. Use dot products instead, whose vectors run along the output positions.
    if (3 * channels.count < kLanes && !holds_pairs_) {
      for (int64_t p = 0; p < taps; ++p) {
        for (int64_t i = 0; i < channels.count; ++i) {
          sums(p, i) += Vector::Map(&columns(p, 0), n).dot(Vector::Map(&dy(i, 0), n));
        }
      }
      return;
    }
    const int64_t width = round_up(channels.count, kLanes);
    std::fill_n(work.y + channels.count * kYStride, (width - channels.count) * kYStride, T{0});
    copy_transposed(work.panel, width, dy.data, kYStride, round_up(n, kLanes), width);
    multiply(columns, Matrix<const T>{work.panel, width, 1}, sums, taps, n, width, true);
  }

  using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;

  Context& context_;  // the caller's
  bool holds_pairs_;
  // One of these three is the result, and the others are only read. Each may be a gradient.
  T* x_;
  T* w_;
  T* y_;
  Window window_;
  int64_t inputs_;  // input channels in a group
  int64_t groups_;
  int64_t outputs_;   // output channels in a group
  int64_t depth_;     // rows in a group's im2col matrix
  int64_t x_stride_;  // from one image to the next
  int64_t plane_;     // outputs in one channel of one image
  Regions regions_;
  int64_t threads_;
};

}  // namespace

void run_convolution(Context& context, const Instruction& instruction) {
  const WindowOperands operands(instruction);
  const View* bias = instruction.inputs.back().view;
  const bool holds_pairs = instruction.compute == DType::bfloat16;
  if (suits_depthwise(operands) && !holds_pairs)
    return run_depthwise(context, instruction.opcode, operands, bias);
  with_float_type(operands.x->dtype, [&]<class T>(T) {
    const Convolver<T> convolver(context, operands, holds_pairs);
    if (instruction.opcode == Opcode::conv2d_input) return convolver.input_gradient();
    if (instruction.opcode == Opcode::conv2d_weight) return convolver.weight_gradient();
    convolver.output(bias != nullptr ? elements_of<T>(*bias) : nullptr);
  });
}

}  // namespace wick::cpu
