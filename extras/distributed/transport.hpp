// The two transports that move bytes between ranks: MPI in host memory, and NCCL between GPUs.
//
// Both assume that every rank makes the same call, which `agree_on` (group.hpp) checks. Sums are of
// int64, float32 or float64, and sums and broadcasts are in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <vector>
#include <wick/device.hpp>
#include <wick/dtype.hpp>

namespace wick::distributed {

struct Membership {
  bool is_connected = false;
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int cores = 1;  // this rank's share of the cores that it may run on
};

// An error in any of these functions ends the whole job, with MPI's error message.
namespace mpi {

bool is_started();  // by Wick, or by a program that uses MPI itself
Membership join();  // starts MPI if it is not running
void finish();

void sum(std::byte* data, int64_t count, DType dtype);
void broadcast(std::byte* data, int64_t bytes, int source);
std::vector<uint64_t> gather(uint64_t word);  // returns every rank's word, on every rank

// Makes `gather` throw `error` from now on, even in a call that is already waiting. Call it at most
// once, from any thread.
void interrupt(const std::exception_ptr& error);

}  // namespace mpi

namespace nccl {

// Whether NCCL can connect this GPU to the other ranks' GPUs. The first call is a collective.
bool connects(Device gpu);

// These queue their work on the GPU's stream, and return.
void sum(std::byte* data, int64_t count, DType dtype);
void broadcast(std::byte* data, int64_t bytes, int source);

}  // namespace nccl

}  // namespace wick::distributed
