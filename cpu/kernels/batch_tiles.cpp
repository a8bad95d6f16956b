// Batch tiling on the CPU: a TiledRun (core/tiled_run.hpp), taken a tile of rows at a time.
//
// One instruction at a time, each layer of a batch of thousands streams its activations through
// memory, and the threads meet again after every one. Here each thread has a share of the rows, and
// takes a tile of them at a time through the whole run. A tile's activations stay in that core's
// L2 cache, and the threads meet once, to add up their sums.
//
// There are no kernels here. A tile is the run's own instructions, with fewer rows in their views.
#include <algorithm>
#include <deque>
#include <map>

#include "kernels.hpp"
#include "loops/elements.hpp"
#include "loops/parallel_sums.hpp"
#include "tracer.hpp"

namespace wick::cpu {

namespace {

// Each tile pays again for starting every kernel, and for packing the weights. So tiles are as tall
// as a good part of a small L2 cache allows, in whole panels of a GEMM.
constexpr int64_t kBatchTileBytes = 256 << 10;
constexpr int64_t kRowsInPanel = 48;

// One thread's copy of the instructions, whose views it moves from tile to tile.
class TiledCopy {
 public:
  TiledCopy(std::span<const Instruction> instructions, const TiledRun& run, int64_t height)
      : instructions_(instructions.begin(), instructions.end()), all_rows_(run.rows) {
    std::map<const Storage*, std::shared_ptr<Storage>> own;
    for (const Storage* whole : run.local)
      own[whole] = add_local(whole->bytes() / run.rows * height);
    for (size_t i = 0; i < instructions.size(); ++i) {
      Instruction& copy = instructions_[i];
      std::vector<Argument>& arguments = arguments_.emplace_back();
      for (size_t k = 0; k < run.row_dims[i].size(); ++k) {
        Argument& operand = arguments.emplace_back(copy.operand(k));
        const int dim = run.row_dims[i][k];
        if (dim == TiledRun::kSummed) {
          const View& whole = *operand.view;
          const View part{add_local(whole.layout.numel() * size_of(whole.dtype)), whole.dtype,
                          Layout::contiguous(whole.shape())};
          operand = sums_.emplace_back(Sum{whole, part, copy.opcode == Opcode::mean}).part;
        } else if (dim != TiledRun::kShared) {
          const auto local = own.find(operand.view->storage.get());
          operand = add_window(*operand.view, dim, local != own.end() ? local->second : nullptr);
        }
      }
      // A mean loss divides by a count of all the labels. So beside its own, a tile is given that.
      if (copy.opcode == Opcode::cross_entropy) {
        arguments[copy.outputs.size() + 1] = add_window(copy.input(1), 0, nullptr);
        arguments.emplace_back(counts_.emplace_back(&instructions[i], 0).second);
      }
      copy.inputs = std::span(arguments).subspan(copy.outputs.size());
      copy.outputs = std::span(arguments).first(copy.outputs.size());
    }
  }

  // Takes those rows through the run, and adds to `totals`: the elements of each sum in turn.
  void run(Context& context, int64_t begin, int64_t end, int64_t height, double* totals) {
    const Scratch<std::byte> memory(context, local_bytes_);
    for (const auto& [storage, offset] : locals_) storage->borrow(memory.data() + offset);
    for (auto& [loss, count] : counts_) count = count_labels(context, *loss);
    height = even_piece(end - begin, height, 6);
    for (int64_t row = begin; row < end; row += height) {
      run_tile(context, row, std::min(height, end - row), totals);
    }
  }

  int64_t summed_elements() const {
    int64_t count = 0;
    for (const Sum& sum : sums_) count += sum.whole.layout.numel();
    return count;
  }

  void store_sums(const double* totals) const {
    for (const Sum& sum : sums_) {
      const int64_t count = sum.whole.layout.numel();
      store({sum.whole.data(), sum.whole.dtype, 1}, std::exchange(totals, totals + count), count);
    }
  }

 private:
  // An operand that has rows. One that is local to the run starts again at each tile.
  struct Window {
    View view;
    int dim;
    int64_t first_offset;
    bool slides;
  };

  // Each tile writes its own sum to `part`. Their total is kept in double, as any long sum is.
  struct Sum {
    const View& whole;
    View part;
    bool is_mean;
  };

  std::shared_ptr<Storage> add_local(int64_t bytes) {
    const int64_t offset = std::exchange(local_bytes_, local_bytes_ + round_up(bytes, 64));
    return locals_.emplace_back(std::make_shared<Storage>(Device::cpu(), bytes), offset).first;
  }

  const View& add_window(const View& whole, int dim, const std::shared_ptr<Storage>& local) {
    const View view{local ? local : whole.storage, whole.dtype, whole.layout};
    return windows_.emplace_back(Window{view, dim, view.layout.offset, !local}).view;
  }

  void run_tile(Context& context, int64_t first_row, int64_t rows, double* totals) {
    for (auto& [view, dim, first_offset, slides] : windows_) {
      view.layout.shape[dim] = rows;
      if (slides) view.layout.offset = first_offset + first_row * view.layout.strides[dim];
    }
    for (const Instruction& instruction : instructions_) {
      const KernelTimer timer(instruction.elapsed_us);
      run_kernel(context, instruction);
    }

    for (const Sum& sum : sums_) {
      // The mean of all rows is that of the tiles' means, each weighted by its height.
      const double weight =
          sum.is_mean ? static_cast<double>(rows) / static_cast<double>(all_rows_) : 1;
      const int64_t count = sum.part.layout.numel();
      with_float_type(sum.part.dtype, [&]<class T>(T) {
        const T* part = reinterpret_cast<const T*>(sum.part.data());
        for (int64_t i = 0; i < count; ++i) totals[i] += weight * part[i];
      });
      totals += count;
    }
  }

  std::vector<Instruction> instructions_;
  int64_t all_rows_;
  std::vector<std::pair<std::shared_ptr<Storage>, int64_t>> locals_;  // and its place in scratch
  int64_t local_bytes_ = 0;
  std::deque<Window> windows_;  // deques, since the arguments point into them
  std::deque<Sum> sums_;
  std::deque<std::pair<const Instruction*, Scalar>> counts_;  // of each loss's labels
  std::deque<std::vector<Argument>> arguments_;
};

}  // namespace

RunFilter filter_for_tiles(int64_t rows) {
  if (rows < 128) return nullptr;
  // With wider rows, a tile of useful height outgrows the cache. And although a tiled batch needs
  // no memory, one of 2^38 rows is a mistake that should get eager mode's error, not run for weeks.
  const int64_t most_in_rows = std::min((4 << 10) * rows, int64_t{16} << 30);
  // Each thread packs the weights for itself, and has sums of its own. Only many rows repay that.
  const int64_t most_shared = std::min<int64_t>(128 * rows, 256 << 10);
  return [=](const encoding::Task& task, std::span<const int> row_dims) {
    for (size_t i = 0; i < row_dims.size(); ++i) {
      const int64_t bytes = task.operand(i).layout.numel() * size_of(task.operand(i).dtype);
      const bool is_labels = task.head.opcode == Opcode::cross_entropy && i > task.outputs.size();
      if (bytes > (row_dims[i] < 0 && !is_labels ? most_shared : most_in_rows)) return false;
    }
    return true;
  };
}

Prepared prepare_tiles(std::span<const Instruction> instructions, const TiledRun& run) {
  int64_t work = 0;  // for each row
  std::map<const Storage*, int64_t> bytes_in_row;
  for (size_t i = 0; i < instructions.size(); ++i) {
    const Instruction& in = instructions[i];
    int64_t widest = 0;
    for (size_t k = 0; k < run.row_dims[i].size(); ++k) {
      if (run.row_dims[i][k] < 0) continue;
      const View& view = *in.operand(k).view;
      widest = std::max(widest, view.layout.numel() / run.rows);
      bytes_in_row[view.storage.get()] = view.layout.numel() / run.rows * size_of(view.dtype);
    }
    work += widest * (in.program != nullptr ? in.program->bytecode().work : 1);
    if (in.opcode == Opcode::matmul)
      work += in.output().layout.numel() * in.input().shape().back() / 16 / run.rows;
  }
  int64_t row_bytes = 1;
  for (const auto& [storage, bytes] : bytes_in_row) row_bytes += bytes;
  const int64_t height = std::min(
      run.rows, std::max<int64_t>(kBatchTileBytes / row_bytes / kRowsInPanel, 1) * kRowsInPanel);

  return [=, &run, copies = std::make_shared<std::deque<TiledCopy>>()](Context& caller) {
    const int64_t shares =
        std::min(threads_for(caller, work * run.rows), ceil_div(run.rows, kRowsInPanel));
    while (std::ssize(*copies) < shares) copies->emplace_back(instructions, run, height);
    const Scratch<double> totals(caller, copies->front().summed_elements());
    parallel_sums(caller, shares, work * run.rows, totals,
                  [&](Context& context, int64_t i, int64_t, double* part) {
                    (*copies)[i].run(context, run.rows * i / shares, run.rows * (i + 1) / shares,
                                     height, part);
                  });
    copies->front().store_sums(totals.data());
  };
}

}  // namespace wick::cpu
