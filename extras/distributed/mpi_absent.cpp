// Stubs for a build without MPI. A process that no launcher started calls only `is_started`.
#include <wick/distributed.hpp>

#include "transport.hpp"

namespace wick::distributed::mpi {
namespace {

[[noreturn]] void refuse() {
  throw DistributedError(
      "this program was started by mpirun, but Wick was built without MPI. Install Open MPI and "
      "configure with -Ddistributed=enabled.");
}

}  // namespace

bool is_started() { return false; }
Membership join() { refuse(); }
void finish() { refuse(); }
void sum(std::byte*, int64_t, DType) { refuse(); }
void broadcast(std::byte*, int64_t, int) { refuse(); }
std::vector<uint64_t> gather(uint64_t) { refuse(); }
void interrupt(const std::exception_ptr&) { refuse(); }

}  // namespace wick::distributed::mpi
