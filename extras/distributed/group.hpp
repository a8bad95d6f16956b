// The primitives that the rest of this folder builds on. Most are collectives, and all work with a
// single rank too.
#pragma once

#include <string>
#include <wick/distributed.hpp>

namespace wick::distributed {

// Whether MPI is running. It is under `mpirun -n 1`, where the single rank runs the same code as
// one rank of many, NCCL included. So a machine with one GPU can test that code.
bool is_connected();

// The agreement check: throws on every rank unless all give the same description of the call that
// they are about to make. Call it immediately before the transport, since a rank that threw in
// between would leave the others waiting.
void agree_on(const std::string& call);

// Two ways to end. `agree_on_exit` waits until every rank is exiting too, and does nothing if
// called again. `abandon_job` is for when the other ranks cannot be reached: this rank then exits
// without finalizing MPI, which makes the launcher end the whole job.
void agree_on_exit();
void abandon_job();

// Sums a few numbers that the host needs at once. It does not launch `compile`'s queue.
void sum_on_host(const std::string& call, std::vector<int64_t>& numbers);

std::string broadcast_text(std::string text, int source);  // call agree_on first

// `all_reduce` and `broadcast`, with a name for the agreement check (collectives.cpp).
void sum_as(std::string_view name, const Tensor& x);
void broadcast_as(std::string_view name, const Tensor& x, int source);

// From now on, checkpoints, batches and progress bars work as one job of `size` ranks. This is not
// a collective (mpi_job.cpp).
void join_job(int rank, int size);

}  // namespace wick::distributed
