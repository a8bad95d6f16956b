// Cutting a run into bands, and adding up their sums. bands.hpp has the idea.
#include "bands.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "elementwise/tile_machine.hpp"
#include "kernels.hpp"
#include "loops/elements.hpp"
#include "parallel.hpp"

namespace wick::cpu {

namespace {

// Each band pays again for starting every kernel, and for packing the weights. So bands are as tall
// as a good part of a small L2 cache allows, in whole tiles of a product.
constexpr int64_t kBandBytes = 256 << 10;
constexpr int64_t kRowsInTile = 48;

}  // namespace

RunFilter Bands::filter(int64_t rows) {
  if (rows < 128) return nullptr;
  // With wider rows, a band of useful height outgrows the cache. And although a batch in bands
  // needs no memory, one of 2^38 rows is a mistake that should get eager mode's error, not run for
  // weeks.
  const int64_t most_in_rows = std::min((4 << 10) * rows, int64_t{16} << 30);
  // Each thread packs the weights for itself, and has sums of its own. Only many rows repay that.
  const int64_t most_shared = std::min<int64_t>(128 * rows, 256 << 10);
  return [=](const encoding::Task& task, std::span<const int> row_dims) {
    for (size_t i = 0; i < row_dims.size(); ++i) {
      const int64_t bytes = task.operand(i).layout.numel() * size_of(task.operand(i).dtype);
      if (bytes > (row_dims[i] < 0 ? most_shared : most_in_rows)) return false;
    }
    // A fault in a late band could not say what the earlier ones had already done.
    return !info(task.head.opcode).has(OpcodeInfo::kMayFault);
  };
}

// One thread's copy of the instructions, whose views it moves from band to band.
class Bands::Share {
 public:
  Share(std::span<const Instruction> instructions, const RowRun& run, int64_t height)
      : all_rows_(run.rows) {
    std::map<const Storage*, std::shared_ptr<Storage>> own;
    for (const Storage* whole : run.local) {
      own[whole] = scratch_.emplace_back(
          std::make_shared<Storage>(Device::cpu(), whole->bytes() / run.rows * height));
    }
    for (size_t i = 0; i < instructions.size(); ++i) {
      const Instruction& instruction = instructions[i];
      std::vector<Argument>& arguments = arguments_.emplace_back();
      for (size_t k = 0; k < run.row_dims[i].size(); ++k) {
        const Argument& operand = instruction.operand(k);
        const int dim = run.row_dims[i][k];
        if (dim == RowRun::kShared) {
          arguments.push_back(operand);
        } else if (dim == RowRun::kSummed) {
          arguments.emplace_back(add_sum(*operand.view, instruction.opcode == Opcode::mean));
        } else {
          const auto local = own.find(operand.view->storage.get());
          Window& window = windows_.emplace_back(Window{*operand.view, dim});
          window.first_offset = window.view.layout.offset;
          window.slides = local == own.end();
          if (!window.slides) window.view.storage = local->second;
          arguments.emplace_back(window.view);
        }
      }
      Instruction& copy = instructions_.emplace_back(instruction);
      copy.outputs = std::span(arguments).first(instruction.outputs.size());
      copy.inputs = std::span(arguments).last(instruction.inputs.size());
    }
  }

  void run(int64_t begin, int64_t end, int64_t height) {
    for (Sum& sum : sums_) sum.total.assign(sum.whole.layout.numel(), 0);
    const int64_t bands = ceil_div(end - begin, height);
    const int64_t even_height = std::min(height, round_up(ceil_div(end - begin, bands), 6));
    for (int64_t row = begin; row < end; row += even_height) {
      run_band(row, std::min(even_height, end - row));
    }
    for (const auto& storage : scratch_) storage->release();
  }

  void add(const Share& other) {
    for (size_t i = 0; i < sums_.size(); ++i) {
      std::vector<double>& total = sums_[i].total;
      std::ranges::transform(total, other.sums_[i].total, total.begin(), std::plus());
    }
  }

  void store_sums() const {
    for (const Sum& sum : sums_) {
      store({sum.whole.data(), sum.whole.dtype, 1}, sum.total.data(), std::ssize(sum.total));
    }
  }

 private:
  // An operand that has rows. One that is local to the run starts again at each band.
  struct Window {
    View view;
    int dim;
    int64_t first_offset = 0;
    bool slides = true;
  };

  // Each band writes its own sum to `part`. Their total is kept in double, as any long sum is.
  struct Sum {
    const View& whole;
    View part;
    bool is_mean;
    std::vector<double> total{};
  };

  const View& add_sum(const View& whole, bool is_mean) {
    const int64_t bytes = whole.layout.numel() * size_of(whole.dtype);
    const auto& storage = scratch_.emplace_back(std::make_shared<Storage>(Device::cpu(), bytes));
    const View part{storage, whole.dtype, Layout::contiguous(whole.shape())};
    return sums_.emplace_back(Sum{whole, part, is_mean}).part;
  }

  void run_band(int64_t first_row, int64_t rows) {
    for (Window& window : windows_) {
      Layout& layout = window.view.layout;
      layout.shape[window.dim] = rows;
      if (window.slides)
        layout.offset = window.first_offset + first_row * layout.strides[window.dim];
    }
    for (const Instruction& instruction : instructions_) run_kernel(instruction);

    for (Sum& sum : sums_) {
      // The mean of all rows is that of the bands' means, each weighted by its height.
      const double weight =
          sum.is_mean ? static_cast<double>(rows) / static_cast<double>(all_rows_) : 1;
      with_float_type(sum.part.dtype, [&]<class T>(T) {
        const T* part = reinterpret_cast<const T*>(sum.part.data());
        for (size_t i = 0; i < sum.total.size(); ++i) sum.total[i] += weight * part[i];
      });
    }
  }

  int64_t all_rows_;
  std::vector<std::shared_ptr<Storage>> scratch_;
  std::deque<Window> windows_;  // deques, since the arguments point into them
  std::deque<Sum> sums_;
  std::deque<std::vector<Argument>> arguments_;
  std::vector<Instruction> instructions_;
};

Bands::Bands(std::span<const Instruction> instructions, const RowRun& run)
    : instructions_(instructions), run_(run) {
  std::map<const Storage*, int64_t> bytes_by_storage;
  for (size_t i = 0; i < instructions.size(); ++i) {
    const Instruction& instruction = instructions[i];
    int64_t largest = 0;
    for (size_t k = 0; k < run.row_dims[i].size(); ++k) {
      if (run.row_dims[i][k] < 0) continue;
      const View& view = *instruction.operand(k).view;
      largest = std::max(largest, view.layout.numel());
      bytes_by_storage[view.storage.get()] = view.layout.numel() * size_of(view.dtype);
    }
    work_ +=
        largest * (instruction.program != nullptr ? work_per_element(*instruction.program) : 1);
    if (instruction.opcode == Opcode::matmul) {
      work_ += instruction.output().layout.numel() * instruction.input().shape().back() / 16;
    }
  }
  int64_t row_bytes = 1;
  for (const auto& [storage, bytes] : bytes_by_storage) row_bytes += bytes / run.rows;
  height_ =
      std::min(run.rows, std::max<int64_t>(kBandBytes / row_bytes / kRowsInTile, 1) * kRowsInTile);
}

Bands::~Bands() = default;

void Bands::run() {
  const int64_t count = std::min(threads_for(work_), ceil_div(run_.rows, kRowsInTile));
  while (std::ssize(shares_) < count) {
    shares_.push_back(std::make_unique<Share>(instructions_, run_, height_));
  }
  parallel_for(count, work_, [&](int64_t first, int64_t end) {
    for (int64_t i = first; i < end; ++i) {
      shares_[i]->run(run_.rows * i / count, run_.rows * (i + 1) / count, height_);
    }
  });
  for (int64_t i = 1; i < count; ++i) shares_[0]->add(*shares_[i]);
  shares_[0]->store_sums();
}

}  // namespace wick::cpu
