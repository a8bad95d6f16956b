// The process group: the processes that `mpirun -n N ./program` starts, and how they share tensors.
//
// Each process is a rank, numbered from 0. Without mpirun there is one, and MPI is never started.
//
// A collective is a call that every rank must make, in the same order and one thread at a time.
// Ranks that made different calls would hang, or sum unrelated tensors. So each collective starts
// with an agreement check: the ranks compare descriptions of the call, and all throw on a mismatch:
//
//   the ranks disagree: rank 0 is at "all_reduce of float32[3] on cpu" but rank 1 is at
//   "the end of the program".
//
// Read next: data_parallel.hpp.
#pragma once

#include <wick/tensor.hpp>

namespace wick::distributed {

// The ranks disagree, or cannot reach each other.
struct DistributedError : Error {
  using Error::Error;
};

// Joins the process group, which the process leaves when it exits. From then on, only rank 0 writes
// checkpoints and draws progress bars. It also lowers the number of threads to this rank's share of
// the cores, unless OMP_NUM_THREADS is set. The other functions here join on first use too, and
// later calls of `init` do nothing.
void init();

int rank();             // this process's number, from 0
int world_size();       // how many ranks there are
int local_rank();       // this process's number among the ranks on this machine
Device local_device();  // the machine's GPUs are assigned round-robin; without any, the CPU

// How all_reduce combines the ranks' values, element by element.
enum class ReduceOp : std::uint8_t { sum, avg, min, max };

// The collectives. Each takes any dtype, strides and device, and works under `compile`. None is
// differentiable, so a tensor that requires a gradient needs detach() or a NoGradGuard.
void all_reduce(const Tensor& x, ReduceOp op = ReduceOp::sum);  // in place, on every rank
void broadcast(const Tensor& x, int source = 0);                // in place, from rank `source`
Tensor all_gather(const Tensor& x);                             // gives [world_size, ...]
void barrier();  // waits for every rank, and for the work queued on its current device

}  // namespace wick::distributed
