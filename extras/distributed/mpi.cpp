// The MPI transport. Every call that Wick makes to MPI is in this file.
#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "transport.hpp"

namespace wick::distributed::mpi {
namespace {

// Long buffers are sent in pieces, because MPI's counts are ints, and because it allocates scratch
// memory in proportion to each call.
constexpr int64_t kPieceBytes = 1 << 20;

// A duplicate of MPI_COMM_WORLD, so that Wick's messages never mix with the program's.
MPI_Comm world = MPI_COMM_NULL;

std::exception_ptr interruption;
std::atomic<bool> is_interrupted = false;

// Divides this rank's cores by the most ranks that may run on any of them. That gives the right
// answer whether mpirun has bound the ranks to cores, to sockets or not at all.
int share_of_cores(MPI_Comm machine) {
#ifdef __linux__
  cpu_set_t mine{};
  sched_getaffinity(0, sizeof(mine), &mine);
  std::array<int, CPU_SETSIZE> users{};
  for (int core = 0; core < CPU_SETSIZE; ++core) users[core] = CPU_ISSET(core, &mine) ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, users.data(), CPU_SETSIZE, MPI_INT, MPI_SUM, machine);

  int most_users = 1;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &mine)) most_users = std::max(most_users, users[core]);
  }
  return std::max(1, CPU_COUNT(&mine) / most_users);
#else
  int ranks = 1;
  MPI_Comm_size(machine, &ranks);
  return std::max(1, get_num_threads() / ranks);
#endif
}

}  // namespace

bool is_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

Membership join() {
  int provided = 0;
  if (!is_started()) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  MPI_Comm_dup(MPI_COMM_WORLD, &world);
  MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);

  Membership joined{.is_connected = true};
  MPI_Comm_rank(world, &joined.rank);
  MPI_Comm_size(world, &joined.world_size);
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, joined.rank, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &joined.local_rank);
  joined.cores = share_of_cores(machine);
  MPI_Comm_free(&machine);
  return joined;
}

void finish() { MPI_Finalize(); }

void sum(std::byte* data, int64_t count, DType dtype) {
  MPI_Datatype type = dtype == DType::float32 ? MPI_FLOAT : MPI_DOUBLE;
  if (dtype == DType::int64) type = MPI_INT64_T;
  const int64_t piece = kPieceBytes / size_of(dtype);
  for (int64_t done = 0; done < count; done += piece) {
    const auto length = static_cast<int>(std::min(piece, count - done));
    MPI_Allreduce(MPI_IN_PLACE, data + done * size_of(dtype), length, type, MPI_SUM, world);
  }
}

void broadcast(std::byte* data, int64_t bytes, int source) {
  for (int64_t done = 0; done < bytes; done += kPieceBytes) {
    const auto length = static_cast<int>(std::min(kPieceBytes, bytes - done));
    MPI_Bcast(data + done, length, MPI_BYTE, source, world);
  }
}

// MPI_Allgather blocks, so `interrupt` could not end the wait. This polls MPI_Iallgather instead.
// MPI cannot cancel that request, and may still write to the buffer after a throw, so the buffer is
// never freed.
std::vector<uint64_t> gather(uint64_t word) {
  static auto& words = *new std::vector<uint64_t>;
  if (is_interrupted) std::rethrow_exception(interruption);
  int ranks = 0;
  MPI_Comm_size(world, &ranks);
  words.assign(ranks, word);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallgather(MPI_IN_PLACE, 0, MPI_UINT64_T, words.data(), 1, MPI_UINT64_T, world, &request);
  for (int is_done = 0; is_done == 0; MPI_Test(&request, &is_done, MPI_STATUS_IGNORE)) {
    if (is_interrupted) std::rethrow_exception(interruption);
  }
  return words;
}

void interrupt(const std::exception_ptr& error) {
  interruption = error;
  is_interrupted = true;
}

}  // namespace wick::distributed::mpi
