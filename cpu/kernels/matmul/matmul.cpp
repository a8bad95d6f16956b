// The matmul instruction: batches, threads and the epilogue, around the products of gemm.hpp.
//
// The result is cut into pieces, and each piece is one thread's from start to end. No sum is
// split between threads, so they never wait for each other. The exceptions are a dot product, whose
// result is one sum, and a vector times a large matrix (`weigh_rows`).
#include <Eigen/Core>
#include <numeric>

#include "elementwise/tile_machine.hpp"
#include "gemm.hpp"
#include "kernels.hpp"
#include "loops/rectangles.hpp"
#include "scratch.hpp"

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
  ScratchVector<double> totals(ceil_div(length, kPart));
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

// c = a b for one row of a: a weighted sum of b's rows, which are contiguous. It is limited by
// memory, and memory is quickest in a few long streams. Cutting c between threads would have each
// hop over part of every row of b. So the sum is cut, into fixed parts, each read as four streams.
template <class T>
void weigh_rows(const Product<T>& p) {
  using Row = Eigen::Array<T, Eigen::Dynamic, 1>;
  const auto term = [&](int64_t i) { return p.a(0, i) * Row::Map(&p.b(i, 0), p.n); };
  const int64_t parts = p.k / 256 * 4;  // of 64 rows or more
  const Buffer<T> sums(parts * p.n);
  parallel_for(parts, p.k / parts * p.n, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t first = p.k * part / parts;
      const int64_t stop = p.k * (part + 1) / parts;
      const int64_t quarter = (stop - first) / 4;
      auto sum = Row::Map(sums.data() + part * p.n, p.n).setZero();
      for (int64_t i = first; i < first + quarter; ++i) {
        sum += term(i) + term(i + quarter) + term(i + 2 * quarter) + term(i + 3 * quarter);
      }
      for (int64_t i = first + 4 * quarter; i < stop; ++i) sum += term(i);
    }
  });
  auto total = Row::Map(p.c.data, p.n).setZero();
  for (int64_t part = 0; part < parts; ++part) total += Row::Map(sums.data() + part * p.n, p.n);
}

template <class T>
void plain_product(const Product<T>& p) {
  for (int64_t i = 0; i < p.m; ++i) {
    std::fill_n(&p.c(i, 0), p.n, T{});
    for (int64_t k = 0; k < p.k; ++k) {
      for (int64_t j = 0; j < p.n; ++j) {
        p.c(i, j) = scalar::add(p.c(i, j), scalar::mul(p.a(i, k), p.b(k, j)));
      }
    }
  }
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
    if constexpr (scalar::kIsFloat<T> && !kHasBlas) {
      const auto a = typed<const T>(matrix_of(a_, batch_, 0));
      const auto b = typed<const T>(matrix_of(b_, batch_, 0));
      // The matrix is past the L2 cache, and a row of sums is a few vectors or more, yet in L1.
      const bool is_streamed = k_ * n_ > (1 << 18) && k_ >= 512 && n_ >= 64 && n_ <= 4096;
      if (matrices == 1 && m_ == 1 && b.column_stride == 1 && is_streamed) {
        weigh_rows<T>({a, b, {reinterpret_cast<T*>(c_.data()), n_, 1}, 1, k_, n_});
        if (instruction_.program != nullptr) run_epilogue(0, {0, 0, 1, n_});
        return;
      }
    }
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
    // Eigen and a BLAS allocate as they please, which a frozen plan may not.
    const bool is_frozen = Workspace::current() != nullptr;
    if constexpr (scalar::kIsFloat<T>) {
      const bool is_long_vector = (m_ == 1 && k_ * n_ > 1024) || (n_ == 1 && k_ * m_ > 1024);
      if (k_ > 0 && (is_frozen || (!kHasBlas && !is_long_vector))) {
        return blocked_product(product, std::cref(finished));
      }
    }
    k_ > 0 && !is_frozen ? eigen_product(product) : plain_product(product);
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

// Narrow dtypes have no kernel of their own, and are multiplied as copies in the compute type.
template <class T>
class Widener {
 public:
  explicit Widener(const Instruction& instruction)
      : in_(instruction), a_(wide(in_.input(0))), b_(wide(in_.input(1))), y_(wide(in_.output())) {}

  void operator()() const {
    for (const View* copy : {&a_, &b_, &y_}) copy->storage->memory();
    convert(a_, in_.input(0));
    convert(b_, in_.input(1));
    Multiplier<T>(in_, a_, b_, y_)();
    if (in_.program == nullptr) convert(in_.output(), y_);
    for (const View* copy : {&y_, &b_, &a_}) copy->storage->release();
  }

 private:
  static View wide(const View& x) {
    return {std::make_shared<Storage>(Device::cpu(), x.layout.numel() * sizeof(T)), dtype_for<T>(),
            Layout::contiguous(x.shape())};
  }

  const Instruction& in_;
  View a_;
  View b_;
  View y_;
};

// Calls use(kernel), with the one for the instruction.
template <class Use>
void with_multiplier(const Instruction& in, const Use& use) {
  const View& y = in.output();
  // A column times a row has nothing to sum, and is a broadcast multiplication.
  if (in.input(0).shape().back() == 1 && in.program == nullptr) {
    return use([&in] {
      run_elementwise({.outputs = in.outputs,
                       .inputs = in.inputs,
                       .program = &Program::cached<2>(std::multiplies()),
                       .compute = compute_type(in.output().dtype)});
    });
  }
  with_compute_type(y.dtype, [&]<class T>(T) {
    y.dtype == dtype_for<T>() ? use(Multiplier<T>(in, in.input(0), in.input(1), y))
                              : use(Widener<T>(in));
  });
}

}  // namespace

void run_matmul(const Instruction& instruction) {
  with_multiplier(instruction, [](const auto& multiplier) { multiplier(); });
}

Prepared prepare_matmul(const Instruction& instruction) {
  Prepared prepared;
  with_multiplier(instruction, [&](const auto& multiplier) { prepared = multiplier; });
  return prepared;
}

}  // namespace wick::cpu
