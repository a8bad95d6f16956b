// Matrix multiplication (matmul), and its gradients.
//
// For y = a b, each y[i, j] is the sum over k of a[i, k] b[k, j]. So a[i, k] affects row i of y
// through row k of b, and b[k, j] affects column j of y through column k of a:
//
//   da = dy b'            db = a' dy            (on a matrix, ' is the transpose)
//
// Both gradients are matmuls too. So `general_matmul`, the function behind `matmul` and `linear`,
// can read either operand as its transpose, which only swaps two strides. That operand's gradient
// is then transposed too, by (p q)' = q' p'.
//
// Read next: autograd/include/wick/op.hpp, for the `wrt` and `record` that end every op.
#include "matmul.hpp"

#include <algorithm>
#include <cmath>

#include "backend.hpp"

namespace wick {

namespace {

// x as the instruction takes it: transposed if asked, and with leading sizes of 1 up to `rank`.
View as_matrices(const Tensor& x, bool transposed, int64_t rank) {
  View view = view_of(x);
  if (transposed) view.layout = view.layout.transposed(x.dim() - 2, x.dim() - 1);
  while (view.layout.rank() < rank) view.layout = view.layout.unsqueezed(0);
  return view;
}

void check_operands(const Tensor& a, const Tensor& b, const Tensor& addend, bool is_mixed = false) {
  require_one_device(a, b, addend.defined() ? addend : a);
  if (a.dtype() != b.dtype() && !is_mixed) {
    fail<DTypeError>("cannot multiply {} by {}. Convert them with to(DType::{}).", a.dtype(),
                     b.dtype(), promote_types(a.dtype(), b.dtype()));
  }
  if (a.dtype() == DType::bool_) {
    fail<DTypeError>("cannot multiply bool matrices; convert them first.");
  }
  if (addend.defined() && kind_of(addend.dtype()) > kind_of(a.dtype())) {
    fail<DTypeError>("cannot add {} to a matmul of {}.", addend.dtype(), a.dtype());
  }
}

void check_inner(const Dims& a, const Dims& b) {
  const int64_t rows = b[std::max<int64_t>(b.size() - 2, 0)];
  if (a.back() == rows) return;
  fail<ShapeError>(
      "cannot multiply {} by {}: the left's rows have {} elements, the right's columns {}.{}", a, b,
      a.back(), rows,
      a.back() == b.back() ? " The right one would fit if it were transposed." : "");
}

void require_ranks(const Tensor& a, const Tensor& b, int64_t rank) {
  if (a.dim() != rank || b.dim() != rank) {
    fail<ShapeError>("it needs two {}-dim tensors, not {} and {}.", rank, a.shape(), b.shape());
  }
  if (rank == 3 && a.size(0) != b.size(0)) {
    fail<ShapeError>("the batches of {} and {} differ in size.", a.shape(), b.shape());
  }
}

// The epilogue: the elementwise program that the kernel applies to a b before storing it.
const Program& epilogue(Addend kind) {
  const auto masked = [](Expr y, Expr mask) { return where(mask == -INFINITY, mask, y + mask); };
  return kind == Addend::mask ? Program::cached<2>(masked) : Program::cached<2>(std::plus());
}

// The operands of the matmul p q that computes a gradient.
struct Factors {
  const Tensor& p;
  const Tensor& q;
  Transposes transposes;

  Tensor multiplied() const { return general_matmul(p, q, transposes); }
};

// The gradient of an operand of shape `wanted`.
//
// If that operand was broadcast over a batch, the engine would sum a whole batch of matmul results.
// For one [256, 256] matrix times 2,000 vectors, that is 2,000 temporary matrices. But a sum of
// matmuls is itself one matmul, with the batch concatenated along the inner dimension:
//
//   p1 q1 + p2 q2  =  [p1 p2] [q1]
//                             [q2]
Tensor summed_matmul(const Factors& factors, const Dims& wanted) {
  const Tensor& p = factors.p;
  const Tensor& q = factors.q;
  const Transposes transposes = factors.transposes;
  const int64_t rank = std::max(p.dim(), q.dim());
  const Dims batch = broadcast_shapes(p.shape().first(p.dim() - 2), q.shape().first(q.dim() - 2));
  const int64_t m = wanted[wanted.size() - 2];
  const int64_t n = wanted.back();
  const int64_t k = p.size(transposes.a ? -2 : -1);
  // Folding the batch copies p and q. That pays only if they are smaller than the unsummed results.
  if (wanted.product() >= batch.product() * m * n || k * (m + n) >= m * n) {
    return factors.multiplied();
  }

  // x [batch..., size, k] as [kept batch, size, summed batch * k]
  const auto folded = [&](const Tensor& x, int64_t size) {
    const Dims full = concatenated(batch, {size, k});
    Dims order;
    Dims summed;
    for (int64_t d = 0; d < batch.size(); ++d) {
      const int64_t own = d - (rank - wanted.size());
      (own >= 0 && wanted[own] == batch[d] ? order : summed).push_back(d);
    }
    order.push_back(rank - 2);
    for (const int64_t d : summed) order.push_back(d);
    order.push_back(rank - 1);
    const int64_t kept = wanted.product() / (m * n);
    return x.expand(full).permute(order).reshape({kept, size, batch.product() / kept * k});
  };
  return general_matmul(folded(transposes.a ? p.transpose(-2, -1) : p, m),
                        folded(transposes.b ? q : q.transpose(-2, -1), n), {.b = true})
      .view(wanted);
}

// `general_matmul`, after autocast has been applied. `mixed_result` makes it a mixed-dtype matmul:
// the result has that dtype, a is bfloat16, and b may be float32 (opcodes.inc).
Tensor emit_matmul(const Tensor& a, const Tensor& b, Transposes transposes, const Tensor& addend,
                   Addend kind, std::optional<DType> mixed_result);

// These two build a backward function from `pick`, which chooses the operands of the gradient's
// matmul. `matrix_backward` is for two plain matrices. It captures no shape, so the tape can store
// it without an allocation. The gradient of a mixed-dtype matmul's operand is a mixed-dtype matmul
// too, whose result has that operand's dtype.
template <class Pick>
auto matrix_backward(Pick pick, std::optional<DType> mixed_result) {
  return [pick, mixed_result](const Tensor& dy, const Tensor& other) {
    const Factors factors = pick(dy, other);
    if (!mixed_result) return factors.multiplied();
    return emit_matmul(factors.p.to(DType::bfloat16), factors.q, factors.transposes, {},
                       Addend::plain, mixed_result);
  };
}

template <class Pick>
auto batch_backward(const Dims& shape, Pick pick) {
  return [shape, pick](const Tensor& dy, const Tensor& other) {
    return summed_matmul(pick(dy, other), shape);
  };
}

// beta c + alpha a b. If both scales are 1, the addition is fused into the matmul instruction.
Tensor scaled_matmul(const char* name, int64_t rank, const Tensor& c, const Tensor& a,
                     const Tensor& b, const ProductScales& scales) {
  const Op op(name, c, a, b);
  require_ranks(a, b, rank);
  const auto is_one = [](const Scalar& x) { return x.real() == 1 && x.imag() == 0; };
  if (is_one(scales.alpha) && is_one(scales.beta)) return op.result(general_matmul(a, b, {}, c));

  const Tensor left = autocast(a);
  const Tensor right = autocast(b);
  check_operands(left, right, c);
  // 16-bit floats are widened, so that a b is not rounded before the addition. Autocast asks for a
  // 16-bit matmul, so under autocast only the addition is widened.
  const DType wide = compute_type(left.dtype());
  const DType factors = detail::modes.autocast ? left.dtype() : wide;
  const Tensor ab = general_matmul(left.to(factors), right.to(factors), {}).to(wide);
  // As in PyTorch, the scales take the matmul's dtype: for integers they lose their fraction.
  const auto scale = [&](const Scalar& x) { return full({}, x, options_of(ab)); };
  const Tensor y =
      weigh(scale(scales.beta), c.to(wide).expand(ab.shape())) + scale(scales.alpha) * ab;
  return op.result(y.to(left.dtype()));
}

Tensor emit_matmul(const Tensor& a, const Tensor& b, Transposes transposes, const Tensor& addend,
                   Addend kind, std::optional<DType> mixed_result) {
  const Op op("matmul", a, b, addend);
  check_operands(a, b, addend, mixed_result.has_value());
  const int64_t rank = std::max(a.dim(), b.dim());
  const View left = as_matrices(a, transposes.a, rank);
  const View right = as_matrices(b, transposes.b, rank);
  if (left.shape().back() != right.shape()[rank - 2]) {
    check_inner(left.shape().last(a.dim()), right.shape().last(b.dim()));
  }
  Dims shape = rank == 2
                   ? Dims()
                   : broadcast_shapes(left.shape().first(rank - 2), right.shape().first(rank - 2));
  shape.push_back(left.shape()[rank - 2]);
  shape.push_back(right.shape().back());
  if (addend.defined() && !broadcasts_to(addend.shape(), shape)) {
    fail<ShapeError>("cannot add {} to a matmul of shape {}.", addend.shape(), shape);
  }

  const Tensor y = make_tensor(shape, mixed_result.value_or(a.dtype()), a.device());
  // Autocast rounds the bias as well as the weights, since cuBLAS can add a bias only if it has the
  // matmul's dtype. The tape refers to the original bias, so its gradient is not rounded.
  const bool narrows = detail::modes.autocast && addend.defined() && a.dtype() == DType::bfloat16;
  const Tensor narrowed = narrows ? autocast(addend.detach()) : Tensor();
  const std::array<Argument, 3> inputs = {
      left, right, addend.defined() ? argument(narrows ? narrowed : addend) : Argument()};
  dispatch({.opcode = Opcode::matmul,
            .outputs = std::array{argument(y)},
            .inputs = std::span(inputs).first(addend.defined() ? 3 : 2),
            .program = addend.defined() ? &epilogue(kind) : nullptr,
            .compute = compute_type(a.dtype()),
            .tf32 = detail::modes.tf32});

  // Let A and B be the operands after any transposition, so that y = A B. Then
  //
  //   da = dy B', or B dy' if a was transposed        db = A' dy, or dy' A if b was transposed
  const auto for_da = [t = transposes](const Tensor& dy, const Tensor& other) {
    return t.a ? Factors{other, dy, {t.b, true}} : Factors{dy, other, {false, !t.b}};
  };
  const auto for_db = [t = transposes](const Tensor& dy, const Tensor& other) {
    return t.b ? Factors{dy, other, {true, t.a}} : Factors{other, dy, {!t.a, false}};
  };
  if (rank == 2) {
    const auto like = [&](const Tensor& x) {
      return mixed_result ? std::optional(x.dtype()) : std::nullopt;
    };
    return op.record(y, wrt(a, matrix_backward(for_da, like(a)), b),
                     wrt(b, matrix_backward(for_db, like(b)), a), wrt(addend, kUnchanged));
  }
  return op.record(y, wrt(a, batch_backward(a.shape(), for_da), b),
                   wrt(b, batch_backward(b.shape(), for_db), a), wrt(addend, kUnchanged));
}

}  // namespace

// Under autocast, making a bfloat16 copy of a weight would cost a pass over memory, and so would
// widening its gradient. The float32 weight stays in memory anyway, so it is passed directly if the
// backend can round it while reading. `freeze` is faster with the copy, which it makes only once.
Tensor general_matmul(const Tensor& a, const Tensor& b, Transposes transposes, const Tensor& addend,
                      Addend kind) {
  if (!detail::modes.autocast) return emit_matmul(a, b, transposes, addend, kind, {});
  const Tensor left = autocast(a);
  const bool is_mixed = left.dtype() == DType::bfloat16 && b.dtype() == DType::float32 &&
                        b.is_leaf() && a.dim() == 2 && b.dim() == 2 && storages_made == nullptr &&
                        view_of(b).storage->backend().multiplies_mixed_dtypes();
  return is_mixed ? emit_matmul(left, b, transposes, addend, kind, DType::bfloat16)
                  : emit_matmul(left, autocast(b), transposes, addend, kind, {});
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  const Op op("matmul", a, b);
  if (a.dim() == 0 || b.dim() == 0) {
    fail<ShapeError>("cannot multiply {} by {}: use * for a 0-dim tensor.", a.shape(), b.shape());
  }
  check_inner(a.shape(), b.shape());
  // A vector is a matrix of one row on the left, or one column on the right.
  if (b.dim() == 1) return op.result(matmul(a, b.unsqueeze(1)).squeeze(-1));
  if (a.dim() == 1) return op.result(matmul(a.unsqueeze(0), b).squeeze(-2));
  // A batch times one matrix is one tall matmul, whose gradient needs no sum over the batch.
  if (a.dim() > 2 && b.dim() == 2) {
    const Dims shape = with_length(a.shape(), -1, b.size(1));
    return op.result(general_matmul(a.flatten(0, -2), b, {}).view(shape));
  }
  return op.result(general_matmul(a, b, {}));
}

Tensor Tensor::matmul(const Tensor& other) const { return wick::matmul(*this, other); }

Tensor mm(const Tensor& a, const Tensor& b) {
  const Op op("mm", a, b);
  require_ranks(a, b, 2);
  return op.result(general_matmul(a, b, {}));
}

Tensor bmm(const Tensor& a, const Tensor& b) {
  const Op op("bmm", a, b);
  require_ranks(a, b, 3);
  return op.result(general_matmul(a, b, {}));
}

Tensor dot(const Tensor& a, const Tensor& b) {
  const Op op("dot", a, b);
  require_ranks(a, b, 1);
  return op.result(matmul(a, b));
}

Tensor outer(const Tensor& a, const Tensor& b) {
  const Op op("outer", a, b);
  require_ranks(a, b, 1);
  return op.result(a.unsqueeze(1) * b);
}

Tensor bmm_add(const Tensor& a, const Tensor& b, const Tensor& addend) {
  return scaled_matmul("bmm_add", 3, addend, a, b, {});
}

Tensor addmm(const Tensor& input, const Tensor& a, const Tensor& b, ProductScales scales) {
  return scaled_matmul("addmm", 2, input, a, b, scales);
}

Tensor baddbmm(const Tensor& input, const Tensor& a, const Tensor& b, ProductScales scales) {
  return scaled_matmul("baddbmm", 3, input, a, b, scales);
}

}  // namespace wick
