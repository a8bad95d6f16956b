// The matmul instruction: batches, threads and the epilogue, around the products of gemm.hpp.
//
// The result is cut into pieces, and each piece is one thread's from start to end. No sum is
// split between threads, so they never wait for each other. The exception is a dot product, whose
// result is one sum.
#include <Eigen/Core>
#include <numeric>
#include <vector>

#include "gemm.hpp"
#include "kernels.hpp"
#include "rectangles.hpp"
#include "tile_machine.hpp"

namespace wick::cpu {

namespace {

#ifdef EIGEN_USE_BLAS
constexpr bool kHasBlas = true;
#else
constexpr bool kHasBlas = false;
#endif

// Matrix number `index` of a batch of shape `batch`, to which the view broadcasts.
Block matrix_of(const View& view, const Dims& batch, int64_t index) {
  const Layout& layout = view.layout;
  const auto stride = [&](int64_t back) {
    const int64_t d = layout.rank() - back;
    return d < 0 || (layout.shape[d] == 1) ? 0 : layout.strides[d];
  };
  int64_t offset = 0;
  for (int64_t d = batch.size() - 1; d >= 0 && index > 0; --d) {
    offset += index % batch[d] * stride(batch.size() + 2 - d);
    index /= batch[d];
  }
  return {view.data() + offset * size_of(view.dtype), view.dtype, stride(1), stride(2)};
}

template <class T>
Matrix<T> typed(const Block& block) {
  return {reinterpret_cast<T*>(block.data), block.row_stride, block.stride};
}

View temporary(const Dims& shape, DType dtype) {
  View view{std::make_shared<Storage>(Device::cpu(), shape.product() * size_of(dtype)), dtype,
            Layout::contiguous(shape)};
  view.storage->memory();
  return view;
}

void convert(const View& to, const View& from) {
  if (to.layout.numel() == 0) return;
  run_elementwise({.outputs = std::array{Argument(to)},
                   .inputs = std::array{Argument(from)},
                   .program = &Program::identity(),
                   .compute = compute_type(from.dtype)});
}

// Each part of the sum has a fixed length, so the number of threads changes no bit.
template <class T>
T dot(const Block& a, const Block& b, int64_t length) {
  constexpr int64_t kPart = 16 * kStretch;
  std::vector<double> totals(ceil_div(length, kPart));
  parallel_for(std::ssize(totals), kPart, [&](int64_t begin, int64_t end) {
    T left[kStretch];
    T right[kStretch];
    for (int64_t start = begin * kPart; start < std::min(end * kPart, length); start += kStretch) {
      const int64_t count = std::min(kStretch, length - start);
      using Vector = Eigen::Map<const Eigen::Matrix<T, Eigen::Dynamic, 1>>;
      totals[start / kPart] += Vector(fetch(left, a.at(0, start), count), count)
                                   .dot(Vector(fetch(right, b.at(0, start), count), count));
    }
  });
  return static_cast<T>(std::accumulate(totals.begin(), totals.end(), 0.0));
}

// a, b and c are of the compute type T. The epilogue, if there is one, reads c.
template <class T>
class Multiplier {
 public:
  Multiplier(const Instruction& instruction, const View& a, const View& b, const View& c)
      : instruction_(instruction),
        a_(a),
        b_(b),
        c_(c),
        batch_(c.shape().first(c.layout.rank() - 2)),
        m_(c.shape()[batch_.size()]),
        k_(a.shape().back()),
        n_(c.shape().back()) {
    // A multiply-add in a tile is counted as a sixteenth of an elementwise op.
    const int64_t epilogue =
        instruction.program != nullptr ? work_per_element(*instruction.program) : 1;
    work_ = batch_.product() * (m_ * n_ * (k_ + 16 * epilogue) / 16 + m_ * k_ + k_ * n_);
  }

  void operator()() const {
    const int64_t matrices = batch_.product();
    const int64_t threads = kHasBlas ? 1 : threads_for(work_);  // a BLAS has threads of its own
    if (threads == 1 || matrices * m_ * n_ == 1) {
      for (int64_t i = 0; i < matrices; ++i) multiply(i, {0, 0, m_, n_});
      return;
    }

    // Enough pieces of each matrix that the threads get equal shares, in a grid `across` wide.
    const int64_t pieces = matrices >= 4 * threads ? 1 : threads / std::gcd(threads, matrices);
    const int64_t across = pieces_across(pieces);
    const int64_t down = pieces / across;
    const int64_t width = round_up(ceil_div(n_, across), 16);
    const int64_t height = ceil_div(m_, down);
    run_in_threads(matrices * pieces, threads, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t row = task % pieces / across * height;
        const int64_t column = task % across * width;
        if (row >= m_ || column >= n_) continue;
        multiply(task / pieces,
                 {row, column, std::min(height, m_ - row), std::min(width, n_ - column)});
      }
    });
  }

 private:
  // A thread packs all of b that it uses, so cutting by columns repeats the least work. Cut by rows
  // only as far as it takes to keep a piece from being narrow, or 4 times taller than wide.
  int64_t pieces_across(int64_t pieces) const {
    for (int64_t across = pieces; across > 1; --across) {
      const bool is_narrow = n_ / across < 64;
      const bool is_tall = m_ * across > 4 * n_ * pieces / across;
      if (pieces % across == 0 && !is_narrow && !is_tall) return across;
    }
    return 1;
  }

  void multiply(int64_t index, const Rectangle& piece) const {
    const Matrix<T> c{reinterpret_cast<T*>(c_.data()) + index * m_ * n_, n_, 1};
    const Product<T> product{
        typed<const T>(matrix_of(a_, batch_, index)).from(piece.first_row, 0),
        typed<const T>(matrix_of(b_, batch_, index)).from(0, piece.first_column),
        c.from(piece.first_row, piece.first_column),
        piece.rows,
        k_,
        piece.columns};
    const auto finished = [&](int64_t row, int64_t column, int64_t rows, int64_t columns) {
      if (instruction_.program == nullptr) return;
      run_epilogue(index, {piece.first_row + row, piece.first_column + column, rows, columns});
    };

    if constexpr (scalar::kIsFloat<T>) {
      if (m_ * n_ == 1 && k_ > 1024) {
        const Block column = matrix_of(b_, batch_, index).transposed();
        product.c(0, 0) = dot<T>(matrix_of(a_, batch_, index), column, k_);
        return finished(0, 0, 1, 1);
      }
    }
    if constexpr (scalar::kIsFloat<T> && !kHasBlas) {
      const bool is_long_vector = (m_ == 1 && k_ * n_ > 1024) || (n_ == 1 && k_ * m_ > 1024);
      if (k_ > 0 && !is_long_vector) return blocked_product(product, std::cref(finished));
    }
    if (k_ > 0) {
      eigen_product(product);
    } else {
      for (int64_t i = 0; i < product.m; ++i) std::fill_n(&product.c(i, 0), product.n, T{});
    }
    finished(0, 0, product.m, product.n);
  }

  void run_epilogue(int64_t index, const Rectangle& part) const {
    ScalarBlocks scalars;
    Block blocks[kMaxBlocks];
    Block* next = blocks;
    const auto add = [&](const Argument& operand) {
      *next++ = operand.view == nullptr
                    ? scalars.add(*operand.scalar, instruction_.compute)
                    : matrix_of(*operand.view, batch_, index).at(part.first_row, part.first_column);
    };
    for (const Argument& output : instruction_.outputs) add(output);
    add(c_);
    for (const Argument& input : instruction_.inputs.subspan(2)) add(input);

    // Rows that follow one another in every operand are one long row, with one ragged end.
    if (part.columns == 1) {
      for (Block& block : std::span(blocks, next)) block.stride = block.row_stride;
    }
    const bool is_one_row = std::all_of(blocks, next, [&](const Block& block) {
      return block.row_stride == part.columns * block.stride;
    });
    run_program(*instruction_.program, instruction_.compute, blocks, is_one_row ? 1 : part.rows,
                is_one_row ? part.rows * part.columns : part.columns);
  }

  const Instruction& instruction_;
  const View& a_;
  const View& b_;
  const View& c_;
  Dims batch_;
  int64_t m_;
  int64_t k_;
  int64_t n_;
  int64_t work_;
};

// A column times a row has nothing to sum, and is a broadcast multiplication.
bool is_outer_product(const Instruction& instruction) {
  return instruction.input(0).shape().back() == 1 && instruction.program == nullptr;
}

}  // namespace

Prepared prepare_matmul(const Instruction& instruction) {
  const View& y = instruction.output();
  if (y.dtype != compute_type(y.dtype) || is_outer_product(instruction)) return nullptr;
  Prepared prepared;
  with_compute_type(y.dtype, [&]<class T>(T) {
    prepared = Multiplier<T>(instruction, instruction.input(0), instruction.input(1), y);
  });
  return prepared;
}

void run_matmul(const Instruction& instruction) {
  const View& a = instruction.input(0);
  const View& b = instruction.input(1);
  const View& y = instruction.output();
  if (is_outer_product(instruction)) {
    return run_elementwise({.outputs = instruction.outputs,
                            .inputs = instruction.inputs,
                            .program = &Program::cached<2>([](Expr p, Expr q) { return p * q; }),
                            .compute = compute_type(y.dtype)});
  }
  with_compute_type(y.dtype, [&]<class T>(T) {
    constexpr DType kCompute = dtype_for<T>();
    if (y.dtype == kCompute) return Multiplier<T>(instruction, a, b, y)();

    // Narrow dtypes have no kernel of their own, and are multiplied as copies in the compute type.
    const View wide_a = temporary(a.shape(), kCompute);
    const View wide_b = temporary(b.shape(), kCompute);
    const View wide_y = temporary(y.shape(), kCompute);
    convert(wide_a, a);
    convert(wide_b, b);
    Multiplier<T>(instruction, wide_a, wide_b, wide_y)();
    if (instruction.program == nullptr) convert(y, wide_y);
  });
}

}  // namespace wick::cpu
