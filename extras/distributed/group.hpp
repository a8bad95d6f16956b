// What the rest of this folder builds on. Each is a collective, and works for one rank alone too.
#pragma once

#include <string>
#include <wick/distributed.hpp>

namespace wick::distributed {

// Whether MPI is running. Under `mpirun -n 1` it is, and the lone rank takes the same path as one
// of many, through NCCL too: so a machine with one GPU can test that path.
bool is_connected();

// Throws on every rank unless all give the same description of what they are about to do. Call
// it last before the transport: a rank that threw in between would leave the others waiting.
void roll_call(const std::string& call);

// Two ways to end. The first waits until every rank is ending too, and does nothing a second time.
// The second is for when the others cannot be reached: this rank then exits without a word to
// them, which makes the launcher end the whole job.
void last_roll_call();
void abandon_job();

// For a few numbers that the host needs at once. It leaves the queue of `compile` as it is.
void sum_on_host(const std::string& call, std::vector<int64_t>& numbers);

std::string broadcast_text(std::string text, int source);  // needs a roll call first

// `all_reduce` and `broadcast`, under a name for the roll call (collectives.cpp).
void sum_as(std::string_view name, const Tensor& x);
void broadcast_as(std::string_view name, const Tensor& x, int source);

// From now on, checkpoints, batches and progress bars work as one job of `size` ranks. It is not a
// collective (job.cpp).
void join_job(int rank, int size);

}  // namespace wick::distributed
