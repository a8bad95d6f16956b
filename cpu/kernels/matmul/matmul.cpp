// The matmul instruction: batches, threads and the epilogue, around the GEMM and GEMV of gemm.hpp.
//
// The *epilogue* is an elementwise program on the result, such as a bias and an activation.
//
// For GEMM, the result is cut into pieces, and one thread computes each piece from start to end. No
// sum over k is split between threads, so the threads never wait for each other.
#include <Eigen/Core>
#include <numeric>

#include "elementwise/interpreter.hpp"
#include "gemm.hpp"
#include "kernels.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

namespace {

// With -Dblas=NAME, Eigen hands a matmul to that library. Returns whether it did. A BLAS may
// allocate, so a real-time context cannot use it, and it needs contiguous rows or columns.
template <class T>
bool multiply_by_blas([[maybe_unused]] const Context& context,
                      [[maybe_unused]] const std::array<Block, 3>& cab,
                      [[maybe_unused]] const std::array<int64_t, 3>& mkn) {
  bool is_done = false;
#ifdef EIGEN_USE_BLAS
  using ByRows = Eigen::Map<Eigen::Matrix<T, -1, -1, Eigen::RowMajor>, 0, Eigen::OuterStride<>>;
  const auto with_matrix = [&](const Block& x, int64_t rows, int64_t columns, const auto& use) {
    T* data = reinterpret_cast<T*>(x.data);
    if (x.dtype != dtype_for<T>() || context.is_real_time()) return;
    if (x.stride == 1 && x.row_stride >= columns)
      return use(ByRows(data, rows, columns, x.row_stride));
    if (x.row_stride == 1 && x.stride >= rows)
      use(ByRows(data, columns, rows, x.stride).transpose());
  };
  with_matrix(cab[1], mkn[0], mkn[1], [&](const auto& a) {
    with_matrix(cab[2], mkn[1], mkn[2], [&](const auto& b) {
      ByRows(reinterpret_cast<T*>(cab[0].data), mkn[0], mkn[2], mkn[2]).noalias() = a * b;
      is_done = true;
    });
  });
#endif
  return is_done;
}

template <class T>
class Multiplier {
 public:
  explicit Multiplier(const Instruction& instruction)
      : in_(instruction),
        batch_(in_.output().shape().first(in_.output().layout.rank() - 2)),
        m_(in_.output().shape()[batch_.size()]),
        k_(in_.input().shape().back()),
        n_(in_.output().shape().back()),
        matrices_(batch_.product()) {
    // A multiply-add in the micro-kernel counts as a sixteenth of an elementwise op.
    const int64_t epilogue = in_.program != nullptr ? in_.program->bytecode().work : 1;
    work_ = matrices_ * (m_ * n_ * (k_ + 16 * epilogue) / 16 + m_ * k_ + k_ * n_);
  }

  void operator()(Context& caller) const {
    // GEMV and a BLAS each parallelize a single matmul themselves.
#ifdef EIGEN_USE_BLAS
    const int64_t threads = 1;
#else
    const int64_t threads = is_gemv() && matrices_ == 1 ? 1 : threads_for(caller, work_);
#endif
    if (threads == 1) {
      for (int64_t i = 0; i < matrices_; ++i) multiply(caller, i, {0, 0, m_, n_});
      return;
    }

    // Cut each matrix into enough pieces to balance the threads, in a grid `across` pieces wide.
    const int64_t pieces = matrices_ >= 4 * threads ? 1 : threads / std::gcd(threads, matrices_);
    const int64_t across = pieces_across(pieces);
    const int64_t width = round_up(ceil_div(n_, across), 16);
    const int64_t height = ceil_div(m_, pieces / across);
    parallel_pieces(
        caller, matrices_ * pieces, threads, [&](Context& context, int64_t begin, int64_t end) {
          for (int64_t task = begin; task < end; ++task) {
            const int64_t row = task % pieces / across * height;
            const int64_t column = task % across * width;
            if (row >= m_ || column >= n_) continue;
            multiply(context, task / pieces,
                     {row, column, std::min(height, m_ - row), std::min(width, n_ - column)});
          }
        });
  }

  // For a plan. A small matmul runs its epilogue once, on the whole result, so that can be
  // prepared. And in a frozen plan, one sample through one layer is about 100 ns of arithmetic.
  // Looking up the operands at each run would double that, so they are bound now.
  Prepared prepare(bool is_frozen) {
    if (matrices_ != 1 || in_.output().dtype != dtype_for<T>()) return *this;
    const Block y{in_.output().data(), dtype_for<T>(), 1, n_};
    if (needs_epilogue()) whole_epilogue_ = epilogue_for(y, 0, 0, 0).prepare(m_, n_, is_frozen);
    if constexpr (scalar::kIsFloat<T>) {
      if (!is_frozen || m_ > 1 || k_ == 0 || in_.input().dtype != dtype_for<T>()) return *this;
      Prepared multiply = bind_gemv(reinterpret_cast<T*>(y.data), matrix_of(in_.input(0), 0),
                                    matrix_of(in_.input(1), 0), k_, n_);
      if (!needs_epilogue()) return multiply;
      return [multiply, finish = whole_epilogue_](Context& context) {
        multiply(context);
        finish(context);
      };
    }
    return *this;
  }

 private:
  // Mixed dtypes go to GEMM, since only GEMM can round a float32 b to bfloat16.
  bool is_gemv() const {
    return scalar::kIsFloat<T> && (m_ == 1 || n_ == 1) && in_.input(0).dtype == in_.input(1).dtype;
  }

  // Each thread packs the part of b that it uses, so cutting by columns duplicates the least work.
  // Cut by rows only as needed to keep a piece from being narrow, or over 4 times taller than wide.
  //
  // A transposed a usually means a weight's gradient, dy' x. That is cut by rows, so that each
  // thread gets the columns of dy that are already in its cache, and the rows of the weight
  // that it will later update.
  int64_t pieces_across(int64_t pieces) const {
    if (in_.input().layout.strides.back() != 1 && m_ >= 64 * pieces) return 1;
    for (int64_t across = pieces; across > 1; --across) {
      const bool is_narrow = n_ / across < 64;
      const bool is_tall = m_ * across > 4 * n_ * pieces / across;
      if (pieces % across == 0 && !is_narrow && !is_tall) return across;
    }
    return 1;
  }

  // Matrix number `index` of the batch, to which the view broadcasts.
  [[gnu::always_inline]] Block matrix_of(const View& view, int64_t index) const {
    const Layout& layout = view.layout;
    const auto stride = [&](int64_t back) {
      const int64_t d = layout.rank() - back;
      return d < 0 || (layout.shape[d] == 1) ? 0 : layout.strides[d];
    };
    int64_t offset = 0;
    for (int64_t d = batch_.size() - 1; index > 0; index /= batch_[d--]) {
      offset += index % batch_[d] * stride(batch_.size() + 2 - d);
    }
    return {view.data() + offset * size_of(view.dtype), view.dtype, stride(1), stride(2)};
  }

  // A result of a narrow dtype must not be rounded before its sums are complete. So the sums are
  // accumulated in scratch memory, one block of the result at a time.
  void multiply(Context& context, int64_t index, const Loop2d& piece) const {
    const auto [row, column, rows, columns] = piece;
    if (in_.output().dtype == dtype_for<T>()) {
      const Block y{in_.output().data(), dtype_for<T>(), 1, n_};
      return multiply_into(context, y.at(index * m_ + row, column), index, piece);
    }
    const int64_t width = rows == 1 ? columns : even_piece(columns, 512, 64);
    const int64_t height = columns == 1 ? rows : even_piece(rows, 384);
    const Scratch<T> sums(context, height * width);
    const Block c{reinterpret_cast<std::byte*>(sums.data()), dtype_for<T>(), 1, width};
    for (int64_t j = 0; j < columns; j += width) {
      for (int64_t i = 0; i < rows; i += height) {
        multiply_into(
            context, c, index,
            {row + i, column + j, std::min(height, rows - i), std::min(width, columns - j)});
      }
    }
  }

  // Computes one piece of a b into c, in the compute type, and runs the epilogue on it.
  void multiply_into(Context& context, const Block& c, int64_t index, const Loop2d& piece) const {
    const auto [row, column, m, n] = piece;
    const Block a = matrix_of(in_.input(0), index).at(row, 0);
    const Block b = matrix_of(in_.input(1), index).at(0, column);
    const auto finished = [&](int64_t i, int64_t j, int64_t rows, int64_t columns) {
      if (whole_epilogue_ && rows == m_ && columns == n_) return whole_epilogue_(context);
      if (!needs_epilogue()) return;
      epilogue_for(c.at(i, j), index, piece.first_row + i, piece.first_column + j)
          .run(context, rows, columns);
    };
    T* const sums = reinterpret_cast<T*>(c.data);
    if (k_ == 0) {
      for (int64_t i = 0; i < m; ++i) std::fill_n(sums + i * c.row_stride, n, T{});
      return finished(0, 0, m, n);
    }
    if constexpr (scalar::kIsFloat<T>) {
      if (is_gemv())
        m_ == 1 ? gemv(context, sums, a, b, k_, n)
                : gemv(context, sums, b.transposed(), a.transposed(), k_, m);
      if (is_gemv() || multiply_by_blas<T>(context, {c, a, b}, {m, k_, n}))
        return finished(0, 0, m, n);
    }
    gemm<T>(context, a, b, c, m, k_, n, std::cref(finished));
  }

  // Even without a program, an identity epilogue is needed to convert the sums to a narrow dtype.
  bool needs_epilogue() const {
    return in_.program != nullptr || in_.output().dtype != dtype_for<T>();
  }
  Interpreter epilogue_for(const Block& sums, int64_t index, int64_t row, int64_t column) const {
    const bool has_epilogue = in_.program != nullptr;
    Interpreter interpreter(has_epilogue ? *in_.program : Program::identity(),
                            has_epilogue ? in_.compute : sums.dtype);
    const auto add = [&](const Argument& x) {
      x.view != nullptr ? interpreter.add(matrix_of(*x.view, index).at(row, column), x.view)
                        : interpreter.add(*x.scalar);
    };
    std::ranges::for_each(in_.outputs, add);
    interpreter.add(sums, &in_.output());
    std::ranges::for_each(in_.inputs.subspan(2), add);
    return interpreter;
  }

  const Instruction& in_;
  Dims batch_;
  int64_t m_;
  int64_t k_;
  int64_t n_;
  int64_t matrices_;
  int64_t work_;
  Prepared whole_epilogue_;
};

}  // namespace

void run_matmul(Context& context, const Instruction& instruction) {
  with_compute_type(instruction.output().dtype,
                    [&]<class T>(T) { Multiplier<T>{instruction}(context); });
}

Prepared prepare_matmul(const Instruction& instruction, bool is_frozen) {
  Prepared prepared;
  with_compute_type(instruction.output().dtype,
                    [&]<class T>(T) { prepared = Multiplier<T>(instruction).prepare(is_frozen); });
  return prepared;
}

}  // namespace wick::cpu
