// NCCL: sums and broadcasts from GPU to GPU, with no stop at the host.
//
// A call is queued on the GPU's one stream, like any kernel. It therefore runs after whatever
// wrote its buffer and before whatever reads or reuses it, and the host need not wait.
//
// The communicator lasts until the process ends. No rank ends before all are ready to (group.cpp),
// so none takes its GPU away from a sum that another is waiting for.
#include <nccl.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "check.hpp"
#include "gpu.hpp"
#include "group.hpp"
#include "transport.hpp"

namespace wick::distributed::nccl {
namespace {

// Opened on first use, as CUDA's own libraries are.
struct Nccl : cuda::Library {
  Nccl() : Library("libnccl.so.2", "Add its folder to LD_LIBRARY_PATH.") {}

  template <class Function>
  Function* lookup(const char* symbol) const {
    return reinterpret_cast<Function*>(find(symbol));
  }
  decltype(&ncclGetErrorString) describe =
      lookup<decltype(ncclGetErrorString)>("ncclGetErrorString");
  decltype(&ncclGetUniqueId) make_id = lookup<decltype(ncclGetUniqueId)>("ncclGetUniqueId");
  decltype(&ncclCommInitRank) join = lookup<decltype(ncclCommInitRank)>("ncclCommInitRank");
  decltype(&ncclAllReduce) all_reduce = lookup<decltype(ncclAllReduce)>("ncclAllReduce");
  decltype(&ncclBroadcast) broadcast = lookup<decltype(ncclBroadcast)>("ncclBroadcast");
};

std::optional<Nccl> library;
std::optional<Device> my_gpu;
ncclComm_t communicator = nullptr;

void check(ncclResult_t result, const char* task) {
  if (result == ncclSuccess) return;
  fail<DistributedError>("NCCL could not {}: {}. Set NCCL_DEBUG=WARN to learn more.", task,
                         library->describe(result));
}

// Why this rank cannot use NCCL, or nothing if it can. NCCL allows one rank to a GPU, and two
// ranks may know one GPU by different numbers, so it is their UUIDs that are compared.
std::string find_obstacle(Device device) {
  CUdevice handle = 0;
  CUuuid uuid{};
  cuda::check(cuda::driver().cuDeviceGet(&handle, device.index()), "find the GPU");
  cuda::check(cuda::driver().cuDeviceGetUuid(&uuid, handle), "identify the GPU");
  roll_call("the first collective on a GPU");
  const auto gpus = mpi::gather(std::hash<std::string_view>()({uuid.bytes, sizeof(uuid.bytes)}));
  if (std::set(gpus.begin(), gpus.end()).size() < gpus.size()) return "some ranks share a GPU.";
  try {
    library.emplace();
    return {};
  } catch (const DeviceError& error) {
    return error.what();
  }
}

void connect(Device device) {
  const std::string obstacle = find_obstacle(device);
  const std::vector<uint64_t> is_blocked = mpi::gather(obstacle.empty() ? 0 : 1);
  if (const auto first = std::ranges::find(is_blocked, 1); first != is_blocked.end()) {
    if (first - is_blocked.begin() != rank()) return;
    std::cerr << "wick: using MPI through the host, not NCCL: " + obstacle + "\n";
    return;
  }

  // NCCL takes its GPU from the current context, which the lock sets.
  const cuda::Gpu::Lock lock(cuda::gpu_of(device));
  ncclUniqueId id{};
  if (rank() == 0) check(library->make_id(&id), "start");
  roll_call("the start of NCCL");
  mpi::broadcast(reinterpret_cast<std::byte*>(&id), sizeof(id), 0);
  check(library->join(&communicator, world_size(), id, rank()), "connect the GPUs");
}

}  // namespace

bool connects(Device gpu) {
  if (!my_gpu) {
    connect(gpu);
    my_gpu = gpu;
  }
  if (communicator != nullptr && gpu != *my_gpu) {
    fail<DeviceError>("the tensor is on {}, but this rank joined with {}. Use one GPU a rank.", gpu,
                      *my_gpu);
  }
  return communicator != nullptr;
}

void sum(std::byte* data, int64_t count, DType dtype) {
  ncclDataType_t type = dtype == DType::float32 ? ncclFloat32 : ncclFloat64;
  if (dtype == DType::int64) type = ncclInt64;
  cuda::Gpu& gpu = cuda::gpu_of(*my_gpu);
  const cuda::Gpu::Lock lock(gpu);
  check(library->all_reduce(data, data, count, type, ncclSum, communicator, gpu.stream()), "sum");
}

void broadcast(std::byte* data, int64_t bytes, int source) {
  cuda::Gpu& gpu = cuda::gpu_of(*my_gpu);
  const cuda::Gpu::Lock lock(gpu);
  check(library->broadcast(data, data, bytes, ncclUint8, source, communicator, gpu.stream()),
        "broadcast");
}

}  // namespace wick::distributed::nccl
