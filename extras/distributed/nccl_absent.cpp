// What stands in for NCCL in a build without it: tensors on a GPU go by way of the host.
#include <wick/distributed.hpp>

#include "transport.hpp"

namespace wick::distributed::nccl {

constexpr const char* kAbsent = "Wick was built without NCCL.";

bool connects(Device) { return false; }
void sum(std::byte*, int64_t, DType) { throw DistributedError(kAbsent); }
void broadcast(std::byte*, int64_t, int) { throw DistributedError(kAbsent); }

}  // namespace wick::distributed::nccl
