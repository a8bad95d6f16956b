// A matmul, by way of dense copies of its operands.
#include "matmul.hpp"

#include <Eigen/Core>
#include <bit>

#include "costs.hpp"
#include "fault.hpp"

namespace wick::emulator {
namespace {

template <class T>
using Dense = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

// Calls visit(S{}), where S is how an element of this type is stored.
template <class Visit>
auto with_type(cudaDataType_t type, Visit visit) {
  if (type == CUDA_R_16F) return visit(Eigen::half{});
  if (type == CUDA_R_16BF) return visit(Eigen::bfloat16{});
  if (type == CUDA_R_32F) return visit(float{});
  if (type == CUDA_R_64F) return visit(double{});
  if (type == CUDA_C_32F) return visit(std::complex<float>{});
  if (type == CUDA_C_64F) return visit(std::complex<double>{});
  fault("unknown data type {}", static_cast<int>(type));
}

// Calls visit(j, column) for each column of one matrix in a batch that is computed in T.
template <class T, class Visit>
void for_each_column(const Matrix& matrix, int64_t batch, Access access, Visit visit) {
  const MatrixLayout& layout = matrix.layout;
  with_type(layout.type, [&]<class S>(S) {
    if constexpr (std::is_same_v<S, T> || (sizeof(S) == 2 && std::is_same_v<T, float>)) {
      for (int64_t j = 0; j < layout.columns; ++j) {
        const Address start =
            matrix.data + (batch * layout.batch_stride + j * layout.leading) * sizeof(S);
        auto* column = reinterpret_cast<S*>(reach(start, layout.rows * sizeof(S), access));
        visit(j, Eigen::Map<Eigen::Vector<S, Eigen::Dynamic>>(column, layout.rows));
      }
    } else {
      fault("data type {} does not go with the compute type", static_cast<int>(layout.type));
    }
  });
}

template <class T>
Dense<T> read(const Matrix& matrix, int64_t batch, bool transposes = false) {
  Dense<T> dense(matrix.layout.rows, matrix.layout.columns);
  for_each_column<T>(matrix, batch, Access::read,
                     [&](int64_t j, auto column) { dense.col(j) = column.template cast<T>(); });
  return transposes ? Dense<T>(dense.transpose()) : dense;
}

// TF32 keeps 10 of a float's 23 bits of mantissa.
template <class T>
void round_to_tf32(Dense<T>& matrix) {
  auto* numbers = reinterpret_cast<float*>(matrix.data());
  for (size_t i = 0; i < matrix.size() * sizeof(T) / sizeof(float); ++i) {
    if (!std::isfinite(numbers[i])) continue;
    numbers[i] = std::bit_cast<float>((std::bit_cast<uint32_t>(numbers[i]) + 0x1000) & ~0x1FFFU);
  }
}

// A factor of 1 is left out, because (1 + 0i) (inf + 0i) would be inf + NaN i.
template <class T>
Dense<T> scaled(Dense<T> matrix, std::complex<double> factor) {
  if (factor == 1.0) return matrix;
  if constexpr (Eigen::NumTraits<T>::IsComplex) {
    matrix *= T(factor);
  } else {
    matrix *= T(factor.real());
  }
  return matrix;
}

template <class T>
void multiply(const Matmul& matmul, int64_t batch) {
  // With the rows of op(A) stored as columns, each result is a dot product of two packed vectors.
  Dense<T> rows = read<T>(matmul.a, batch, !matmul.a.is_transposed);
  Dense<T> columns = read<T>(matmul.b, batch, matmul.b.is_transposed);
  if (matmul.is_tf32) {
    round_to_tf32(rows);
    round_to_tf32(columns);
  }
  Dense<T> d = scaled<T>(rows.transpose().lazyProduct(columns), matmul.alpha);
  if (matmul.c.data != 0) d += scaled(read<T>(matmul.c, batch), matmul.beta);
  if (matmul.bias.data != 0) d.colwise() += read<T>(matmul.bias, batch).col(0);
  for_each_column<T>(matmul.d, batch, Access::write, [&](int64_t j, auto column) {
    column = d.col(j).template cast<typename decltype(column)::Scalar>();
  });
}

}  // namespace

void Matmul::run() const {
  const CostMeter meter("cuBLAS", 0);
  for (const Matrix* x : {&a, &b, &c, &d, &bias}) {
    if (CostMeter::current == nullptr || x->data == 0) continue;
    const MatrixLayout& each = x->layout;
    const int64_t matrices = each.batch_stride != 0 ? each.batches : 1;
    CostMeter::current->operand(matrices * each.rows * each.columns * size_of(each.type));
  }
  with_type(compute_type, [&]<class T>(T) {
    if constexpr (sizeof(T) == 2) {
      fault("sums in 16 bits are not emulated");
    } else {
      for (int64_t batch = 0; batch < d.layout.batches; ++batch) multiply<T>(*this, batch);
    }
  });
}

int64_t size_of(cudaDataType_t type) {
  return with_type(type, []<class S>(S) -> int64_t { return sizeof(S); });
}

std::complex<double> read_number(const void* bytes, cudaDataType_t type) {
  return with_type(type,
                   [&]<class S>(S) { return std::complex<double>(*static_cast<const S*>(bytes)); });
}

}  // namespace wick::emulator
