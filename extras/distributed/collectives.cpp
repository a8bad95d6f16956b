// Collectives: copying any tensor to a plain buffer that a transport (MPI or NCCL) takes, and back.
//
// A transport sees only an address and a length. Given a column of a matrix, it would overwrite the
// neighbouring columns. So a tensor is sent in place only if it is contiguous, has a dtype that the
// transport supports, and is in memory that the transport can reach. Any other goes through a copy.
//
// A collective is not an instruction. Under `compile` it first runs the queued instructions, as a
// read does, so a step becomes two plans with the communication between them.
#include "group.hpp"
#include "transport.hpp"
#include "write.hpp"

namespace wick::distributed {
namespace {

void require_untracked(const Tensor& x) {
  if (!detail::is_tracked(x)) return;
  fail<AutogradError>(
      "it has no derivative, but the tensor requires a gradient. Use detach() or a NoGradGuard.");
}

// Calls send(data, by_nccl) on x's elements, converted to `dtype`, and stores the result in x.
template <class Send>
void exchange(std::string_view name, const Tensor& x, DType dtype, const Send& send) {
  require_untracked(x);
  begin_write(x);
  if (!is_connected()) return;

  const bool by_nccl = x.device().is_cuda() && nccl::connects(x.device());
  const Tensor buffer = x.to(dtype).to(by_nccl ? x.device() : Device::cpu()).contiguous();
  prepare_to_read(*view_of(buffer).storage);
  std::byte* data = x.numel() > 0 ? view_of(buffer).data() : nullptr;
  agree_on(fmt::format("{} of {}{} on {}", name, x.dtype(), x.shape(), by_nccl ? "cuda" : "cpu"));
  if (x.numel() > 0) send(data, by_nccl);
  if (!buffer.is_same(x)) x.copy_(buffer);
}

}  // namespace

// Narrow dtypes are summed in their wider compute type, so the sum is rounded to the narrow dtype
// once, not once for each rank.
void sum_as(std::string_view name, const Tensor& x) {
  const DType dtype = compute_type(x.dtype());
  exchange(name, x, dtype, [&](std::byte* data, bool by_nccl) {
    // A complex number is summed as two real numbers.
    const DType real = dtype == DType::complex64 ? DType::float32 : DType::float64;
    const auto sum = by_nccl ? nccl::sum : mpi::sum;
    is_complex(dtype) ? sum(data, 2 * x.numel(), real) : sum(data, x.numel(), dtype);
  });
}

void broadcast_as(std::string_view name, const Tensor& x, int source) {
  exchange(name, x, x.dtype(), [&](std::byte* data, bool by_nccl) {
    const auto broadcast = by_nccl ? nccl::broadcast : mpi::broadcast;
    broadcast(data, x.numel() * size_of(x.dtype()), source);
  });
}

void all_reduce(const Tensor& x, ReduceOp op) {
  const Op scope("all_reduce", x);
  require_untracked(x);
  if (op == ReduceOp::sum) {
    sum_as("all_reduce", x);
  } else if (op == ReduceOp::avg) {
    require_floating(x, "Use ReduceOp::sum, and divide the result.");
    const Tensor total = x.to(compute_type(x.dtype()));
    sum_as("all_reduce (avg)", total);
    x.copy_(total / world_size());
  } else {
    // MPI_MIN and MPI_MAX may keep a NaN on one rank and drop it on another, so gather and reduce.
    agree_on(op == ReduceOp::min ? "all_reduce (min)" : "all_reduce (max)");
    const Tensor all = all_gather(x);
    x.copy_(op == ReduceOp::min ? all.amin(0) : all.amax(0));
  }
  scope.result(x);
}

void broadcast(const Tensor& x, int source) {
  const Op op("broadcast", x);
  if (source < 0 || source >= world_size()) {
    fail<ValueError>("there is no rank {} among {}.", source, world_size());
  }
  broadcast_as(fmt::format("broadcast from rank {}", source), x, source);
  op.result(x);
}

// Each rank fills its own row and leaves the others zero, so the sum holds every rank's row.
Tensor all_gather(const Tensor& x) {
  const Op op("all_gather", x);
  require_untracked(x);
  Dims shape = x.unsqueeze(0).shape();
  shape[0] = world_size();
  const Tensor all = zeros(shape, options_of(x));
  all[rank()] = x;
  sum_as("all_gather", all);
  return op.result(all);
}

void barrier() {
  synchronize();
  agree_on("barrier");
}

}  // namespace wick::distributed
