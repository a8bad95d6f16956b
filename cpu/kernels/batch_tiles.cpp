// Batch tiling on the CPU: a TiledRun (core/tiled_run.hpp), taken a tile of rows at a time.
//
// Without tiling, each layer streams the activations of thousands of rows through memory, and the
// threads synchronize after every instruction. Here each thread owns a share of the rows, and takes
// one tile of them at a time through the whole run. A tile's activations stay in that core's L2
// cache, and the threads synchronize once, to combine their partial sums.
//
// This file has no kernels. A tile runs the same instructions, on views with fewer rows.
#include <algorithm>
#include <deque>
#include <map>

#include "kernels.hpp"
#include "loops/elements.hpp"
#include "loops/parallel_sums.hpp"
#include "tracer.hpp"

namespace wick::cpu {

namespace {

// Every tile pays again to start each kernel and to pack the weights. So a tile has as many rows as
// fit in a good part of a small L2 cache, rounded to whole GEMM panels.
constexpr int64_t kBatchTileBytes = 256 << 10;
constexpr int64_t kRowsInPanel = 48;

// One thread's copy of the run's instructions. The thread moves the copy's views from tile to tile.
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
          operand = add_view(*operand.view, dim, local != own.end() ? local->second : nullptr);
        }
      }
      // A mean loss divides by the count of labels in the whole batch. So a tile gets its rows of
      // the labels, and that count as an extra input.
      if (copy.opcode == Opcode::cross_entropy) {
        arguments[copy.outputs.size() + 1] = add_view(copy.input(1), 0, nullptr);
        arguments.emplace_back(counts_.emplace_back(&instructions[i], 0).second);
      }
      copy.inputs = std::span(arguments).subspan(copy.outputs.size());
      copy.outputs = std::span(arguments).first(copy.outputs.size());
    }
  }

  // Takes rows begin..end through the run. It adds to `sums`, which holds the elements of all the
  // summed outputs, one output after another.
  void run(Context& context, int64_t begin, int64_t end, int64_t height, double* sums) {
    const Scratch<std::byte> memory(context, local_bytes_);
    for (const auto& [storage, offset] : locals_) storage->borrow(memory.data() + offset);
    for (auto& [loss, count] : counts_) count = count_labels(context, *loss);
    height = even_piece(end - begin, height, 6);
    for (int64_t row = begin; row < end; row += height) {
      run_tile(context, row, std::min(height, end - row), sums);
    }
  }

  int64_t summed_elements() const {
    int64_t count = 0;
    for (const Sum& sum : sums_) count += sum.whole.layout.numel();
    return count;
  }

  void store_sums(const double* sums) const {
    for (const Sum& sum : sums_) {
      const int64_t count = sum.whole.layout.numel();
      store({sum.whole.data(), sum.whole.dtype, 1}, std::exchange(sums, sums + count), count);
    }
  }

 private:
  // A view of the current tile of an operand. Usually it `slides` along the whole tensor. But an
  // operand that is local to the run has memory for only one tile, which every tile reuses.
  struct TileView {
    View view;
    int dim;
    int64_t first_offset;
    bool slides;
  };

  // An output that is summed over the batch. Each tile writes its partial sum to `part`, and the
  // partial sums are accumulated in double.
  struct Sum {
    const View& whole;
    View part;
    bool is_mean;
  };

  std::shared_ptr<Storage> add_local(int64_t bytes) {
    const int64_t offset = std::exchange(local_bytes_, local_bytes_ + round_up(bytes, 64));
    return locals_.emplace_back(std::make_shared<Storage>(Device::cpu(), bytes), offset).first;
  }

  const View& add_view(const View& whole, int dim, const std::shared_ptr<Storage>& local) {
    const View view{local ? local : whole.storage, whole.dtype, whole.layout};
    return views_.emplace_back(TileView{view, dim, view.layout.offset, !local}).view;
  }

  void run_tile(Context& context, int64_t first_row, int64_t rows, double* sums) {
    for (auto& [view, dim, first_offset, slides] : views_) {
      view.layout.shape[dim] = rows;
      if (slides) view.layout.offset = first_offset + first_row * view.layout.strides[dim];
    }
    // A prepared kernel has its shapes built in, so each height of tile has its own kernels.
    std::vector<Prepared>& kernels = kernels_[rows];
    for (size_t i = 0; i < instructions_.size(); ++i) {
      if (i == kernels.size()) kernels.push_back(prepare_kernel(instructions_[i], false));
      const KernelTimer timer(instructions_[i].elapsed_us);
      kernels[i](context);
    }

    for (const Sum& sum : sums_) {
      // The batch's mean is the sum of the tiles' means, each weighted by its share of the rows.
      const double weight =
          sum.is_mean ? static_cast<double>(rows) / static_cast<double>(all_rows_) : 1;
      const int64_t count = sum.part.layout.numel();
      with_float_type(sum.part.dtype, [&]<class T>(T) {
        const T* part = reinterpret_cast<const T*>(sum.part.data());
        for (int64_t i = 0; i < count; ++i) sums[i] += weight * part[i];
      });
      sums += count;
    }
  }

  std::vector<Instruction> instructions_;
  std::map<int64_t, std::vector<Prepared>> kernels_;  // by a tile's rows; the last tile has fewer
  int64_t all_rows_;
  std::vector<std::pair<std::shared_ptr<Storage>, int64_t>> locals_;  // with scratch offsets
  int64_t local_bytes_ = 0;
  std::deque<TileView> views_;  // deques, since the arguments point into them
  std::deque<Sum> sums_;
  std::deque<std::pair<const Instruction*, Scalar>> counts_;  // of each loss's labels
  std::deque<std::vector<Argument>> arguments_;
};

}  // namespace

RunFilter filter_for_tiles(int64_t rows) {
  if (rows < 128) return nullptr;
  // Limit a row to 4 KiB, or a tile of useful height would outgrow the cache. Also limit the whole
  // tensor. A tiled batch needs no memory, but a batch of 2^38 rows is a mistake that should get
  // eager mode's out-of-memory error, and not run for weeks.
  const int64_t most_in_rows = std::min((4 << 10) * rows, int64_t{16} << 30);
  // Each thread packs its own copy of the weights, and keeps its own partial sums. That pays only
  // if the batch is large relative to the weights.
  const int64_t most_shared = std::min<int64_t>(128 * rows, 256 << 10);
  return [=](const encoding::Task& task, std::span<const int> row_dims) {
    for (size_t i = 0; i < row_dims.size(); ++i) {
      const int64_t bytes = task.operand(i).layout.numel() * size_of(task.operand(i).dtype);
      const bool is_labels = task.head.opcode == Opcode::cross_entropy && i > task.outputs.size();
      const bool is_table = task.head.opcode == Opcode::gather && row_dims[i] < 0;
      if (is_table) continue;  // a tile reads only its own rows of the table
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
    const Scratch<double> sums(caller, copies->front().summed_elements());
    parallel_sums(caller, shares, work * run.rows, sums,
                  [&](Context& context, int64_t i, int64_t, double* part) {
                    (*copies)[i].run(context, run.rows * i / shares, run.rows * (i + 1) / shares,
                                     height, part);
                  });
    copies->front().store_sums(sums.data());
  };
}

}  // namespace wick::cpu
