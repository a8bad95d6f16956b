// The two ways that bytes travel between ranks: MPI in the host's memory, and NCCL between GPUs.
//
// Both assume that every rank makes the same call, which group.hpp's roll call checks. Sums are of
// int64, float32 or float64, and everything is in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>
#include <wick/device.hpp>
#include <wick/dtype.hpp>

namespace wick::distributed {

struct Place {
  bool is_connected = false;
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int cores = 1;  // this rank's share of those it may run on
};

// An error in any of these ends the whole job, with MPI's own message.
namespace mpi {

bool is_started();  // by Wick, or by a program that uses MPI itself
Place join();       // starts it if need be
void finish();

void sum(std::byte* data, int64_t count, DType dtype);
void broadcast(std::byte* data, int64_t bytes, int source);
std::vector<uint64_t> gather(uint64_t word);  // every rank's, to every rank

// From now on `gather` throws `error`, even one that is waiting. Any thread may call it, once.
void interrupt(const std::exception_ptr& error);

}  // namespace mpi

namespace nccl {

// Whether NCCL can join this GPU to the other ranks'. The first call is a collective.
bool connects(Device gpu);

// These queue their work on the GPU's stream, and return.
void sum(std::byte* data, int64_t count, DType dtype);
void broadcast(std::byte* data, int64_t bytes, int source);

}  // namespace nccl

}  // namespace wick::distributed
