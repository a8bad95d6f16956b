// Stubs for a build without NCCL, in which tensors on a GPU are sent through the host.
#include <wick/distributed.hpp>

#include "transport.hpp"

namespace wick::distributed::nccl {

constexpr const char* kAbsent = "Wick was built without NCCL.";

bool connects(Device) { return false; }
void sum(std::byte*, int64_t, DType) { throw DistributedError(kAbsent); }
void broadcast(std::byte*, int64_t, int) { throw DistributedError(kAbsent); }

}  // namespace wick::distributed::nccl
