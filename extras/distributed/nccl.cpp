// NCCL: all-reduce and broadcast directly between GPUs, without a copy to the host.
//
// A call is queued on the GPU's one stream, like any kernel. It therefore runs after whatever
// wrote its buffer and before whatever reads or reuses it, and the host need not wait.
//
// The catch is that after a network fault, NCCL's kernel waits for its peers for ever, and so does
// anything that waits for the stream. So a watchdog thread polls NCCL for errors. When it finds
// one, it aborts the kernels, and every later read or collective throws.
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <set>
#include <thread>

#include "check.hpp"
#include "group.hpp"
#include "runtime/gpu.hpp"
#include "system/system.hpp"
#include "transport.hpp"

namespace wick::distributed::nccl {
namespace {

// The library is loaded on first use, as CUDA's libraries are.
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
  decltype(&ncclCommGetAsyncError) poll =
      lookup<decltype(ncclCommGetAsyncError)>("ncclCommGetAsyncError");
  decltype(&ncclCommAbort) abort = lookup<decltype(ncclCommAbort)>("ncclCommAbort");
};

const Nccl& library() {
  static const auto* nccl = new Nccl;
  return *nccl;
}

DistributedError error_from(ncclResult_t result, const char* task) {
  return DistributedError(fmt::format("NCCL could not {}: {}. Set NCCL_DEBUG=WARN to learn more.",
                                      task, library().describe(result)));
}

void check(ncclResult_t result, const char* task) {
  if (result != ncclSuccess) throw error_from(result, task);
}

// This rank's end of NCCL's communicator, with its watchdog.
class Connection {
 public:
  Connection(cuda::Gpu& gpu, ncclComm_t communicator)
      : gpu_(gpu),
        communicator_(communicator),
        watchdog_(os::start_thread("wick-nccl", [this] { watch(); })) {}

  // `call` queues a collective, given the communicator and the stream.
  template <class Call>
  void queue(const char* task, Call call) {
    const cuda::Gpu::Lock lock(gpu_);
    const std::lock_guard in_use(mutex_);
    if (is_lost_) std::rethrow_exception(fault_);
    check(call(communicator_, gpu_.stream()), task);
  }

  // The other ranks' collectives need this rank, so no rank disconnects until all have finished.
  void close() {
    if (::getpid() != process_) return;  // a forked child inherits this call, but is no rank
    const cuda::Gpu::Lock lock(gpu_);
    cuda::driver().cuStreamSynchronize(gpu_.stream());
    is_closing_ = true;
    watchdog_.join();
    if (is_lost_) return abandon_job();
    agree_on_exit();
    library().abort(communicator_);
  }

 private:
  void watch() {
    using namespace std::chrono_literals;
    ncclResult_t state = ncclSuccess;
    while (state == ncclSuccess || state == ncclInProgress) {
      if (is_closing_) return;
      std::this_thread::sleep_for(20ms);
      const ncclResult_t result = library().poll(communicator_, &state);
      if (result != ncclSuccess) state = result;
    }
    fault_ = std::make_exception_ptr(error_from(state, "reach the other ranks"));
    is_lost_ = true;
    mpi::interrupt(fault_);  // this rank may be in an agreement check, waiting for a stuck rank
    gpu_.spoil(fault_);
    // Aborting frees the communicator, so a call that is using it gets time to return. A call that
    // does not return is blocked by the same fault, and only the abort can release it.
    const std::unique_lock not_in_use(mutex_, 5s);
    library().abort(communicator_);
  }

  cuda::Gpu& gpu_;
  ncclComm_t communicator_;
  pid_t process_ = ::getpid();
  std::timed_mutex mutex_;
  std::exception_ptr fault_;  // set before is_lost_
  std::atomic<bool> is_lost_ = false;
  std::atomic<bool> is_closing_ = false;
  std::jthread watchdog_;
};

std::optional<Device> my_gpu;
Connection* connection = nullptr;  // null if the ranks go through the host instead

// Why this rank cannot use NCCL, or "" if it can. NCCL allows one rank per GPU. Two ranks may know
// the same GPU by different indices, so they compare UUIDs.
std::string why_unusable(Device device) {
  CUdevice handle = 0;
  CUuuid uuid{};
  cuda::check(cuda::driver().cuDeviceGet(&handle, device.index()), "find the GPU");
  cuda::check(cuda::driver().cuDeviceGetUuid(&uuid, handle), "identify the GPU");
  agree_on("the first collective on a GPU");
  const auto gpus = mpi::gather(std::hash<std::string_view>()({uuid.bytes, sizeof(uuid.bytes)}));
  if (std::set(gpus.begin(), gpus.end()).size() < gpus.size()) return "some ranks share a GPU.";
  try {
    library();
    return {};
  } catch (const DeviceError& error) {
    return error.what();
  }
}

void connect(Device device) {
  const std::string reason = why_unusable(device);
  const std::vector<uint64_t> is_blocked = mpi::gather(reason.empty() ? 0 : 1);
  if (const auto first = std::ranges::find(is_blocked, 1); first != is_blocked.end()) {
    if (first - is_blocked.begin() != rank()) return;
    std::cerr << "wick: using MPI through the host, not NCCL: " + reason + "\n";
    return;
  }

  // NCCL takes its GPU from the current context, which the lock sets.
  const cuda::Gpu::Lock lock(cuda::gpu_of(device));
  ncclUniqueId id{};
  if (rank() == 0) check(library().make_id(&id), "start");
  agree_on("the start of NCCL");
  mpi::broadcast(reinterpret_cast<std::byte*>(&id), sizeof(id), 0);
  ncclComm_t communicator = nullptr;
  check(library().join(&communicator, world_size(), id, rank()), "connect the GPUs");
  connection = new Connection(cuda::gpu_of(device), communicator);
  // Exit handlers run newest first, so this one runs while NCCL and CUDA are still usable.
  std::atexit([] { connection->close(); });
}

}  // namespace

bool connects(Device gpu) {
  if (!my_gpu) {
    connect(gpu);
    my_gpu = gpu;
  }
  if (connection != nullptr && gpu != *my_gpu) {
    fail<DeviceError>("the tensor is on {}, but this rank joined with {}. Use one GPU a rank.", gpu,
                      *my_gpu);
  }
  return connection != nullptr;
}

void sum(std::byte* data, int64_t count, DType dtype) {
  ncclDataType_t type = dtype == DType::float32 ? ncclFloat32 : ncclFloat64;
  if (dtype == DType::int64) type = ncclInt64;
  connection->queue("sum", [&](ncclComm_t communicator, CUstream stream) {
    return library().all_reduce(data, data, count, type, ncclSum, communicator, stream);
  });
}

void broadcast(std::byte* data, int64_t bytes, int source) {
  connection->queue("broadcast", [&](ncclComm_t communicator, CUstream stream) {
    return library().broadcast(data, data, bytes, ncclUint8, source, communicator, stream);
  });
}

}  // namespace wick::distributed::nccl
