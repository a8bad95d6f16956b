// What a Gpu asks of the driver. gpu.hpp has the idea.
#include "gpu.hpp"

#include <pthread.h>

#include <algorithm>
#include <bit>
#include <utility>
#include <wick/modes.hpp>

#include "check.hpp"
#include "jit.hpp"

namespace wick::cuda {
namespace {

constexpr size_t kMaxNames = 16384;  // every plan that `compile` makes brings new program ids

bool in_forked_child = false;

}  // namespace

ContextGuard::ContextGuard(CUcontext context)
    : pushed_(driver().cuCtxPushCurrent(context) == CUDA_SUCCESS) {}

ContextGuard::~ContextGuard() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

void* allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP), "pin host memory");
  return memory;
}

Gpu::Gpu(int index)
    : index_(index),
      allocator_(fmt::format("cuda:{}", index),
                 {.allocate = [this](int64_t bytes) { return allocate_block(bytes); },
                  .release = [this](std::byte* block) { free_block(block); }}) {
  CUdevice device = 0;
  check(driver().cuDeviceGet(&device, index), "find the GPU");
  for (const auto digit : {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                           CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR}) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, digit, device), "read the GPU's architecture");
    architecture_ = architecture_ * 10 + value;
  }

  // The primary context is the one that cuBLAS and the user's own CUDA code share.
  check(driver().cuDevicePrimaryCtxRetain(&context_, device), "open the GPU");
  const ContextGuard context(context_);
  for (CUstream* stream : {&stream_, &capture_stream_}) {
    check(driver().cuStreamCreate(stream, CU_STREAM_NON_BLOCKING), "make a stream");
  }
  using Records = std::array<FaultRecord, Faults::kRecords>;
  faults_ = Faults((new (allocate_pinned(sizeof(Records))) Records{})->data());
  pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
}

bool Gpu::is_forked() { return in_forked_child; }

Gpu& Gpu::unless_forked() {
  if (!is_forked()) return *this;
  fail<DeviceError>(
      "cuda:{} cannot be used after a fork, because the parent process had already opened a GPU. "
      "Fork before the first use of CUDA, or start a new program.",
      index_);
}

std::byte* Gpu::allocate_block(int64_t bytes) {
  const ContextGuard context(unless_forked().context_);
  CUdeviceptr block = 0;
  const CUresult result = driver().cuMemAlloc(&block, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "allocate memory");
  return std::bit_cast<std::byte*>(block);
}

// Queued work may still be using the block, so this waits for the stream. It cannot throw, and
// leaves any error to the next call that can.
void Gpu::free_block(std::byte* block) noexcept {
  if (is_forked()) return;
  const ContextGuard context(context_);
  driver().cuStreamSynchronize(stream_);
  driver().cuMemFree(device_pointer(block));
}

std::shared_ptr<Storage> Gpu::scratch(int64_t bytes) {
  return std::make_shared<Storage>(Device::cuda(index_), bytes);
}

CUfunction Gpu::load(const KernelCall& call, const std::string& image) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  with_retry("load a kernel", [&] { return driver().cuModuleLoadData(&module, image.data()); });
  with_retry("find a kernel", [&] {
    return driver().cuModuleGetFunction(&function, module, entry_point_of(call).c_str());
  });
  return function;
}

CUfunction Gpu::function_for(const KernelCall& call) {
  if (const auto known = by_name_.find(call.name()); known != by_name_.end()) return known->second;

  const std::string source = source_of(call);
  CUfunction& function = by_source_[source];
  if (function == nullptr) function = load(call, compile_kernel(source, architecture_));
  if (by_name_.size() == kMaxNames) by_name_.clear();
  return by_name_[call.name()] = function;
}

void Gpu::compile_ahead(std::span<const KernelCall> calls) {
  std::vector<const KernelCall*> missing;
  std::vector<std::string> sources;
  for (const KernelCall& call : calls) {
    if (by_name_.contains(call.name())) continue;
    std::string source = source_of(call);
    if (by_source_[source] != nullptr || std::ranges::count(sources, source) > 0) continue;
    missing.push_back(&call);
    sources.push_back(std::move(source));
  }
  const std::vector<std::string> images = compile_kernels(sources, architecture_);
  for (size_t i = 0; i < missing.size(); ++i) by_source_[sources[i]] = load(*missing[i], images[i]);
}

void Gpu::launch(const KernelCall& call) {
  CUfunction function = function_for(call);
  void* parameters = const_cast<std::byte*>(call.parameters().data());
  with_retry("launch a kernel", [&] {
    return driver().cuLaunchKernel(function, call.blocks, 1, 1, kThreads, 1, 1, 0, stream_,
                                   &parameters, nullptr);
  });
}

Blas& Gpu::blas() {
  if (!blas_) {
    CUdeviceptr workspace = 0;
    with_retry("find room for cuBLAS", [&] {
      return driver().cuMemAlloc(&workspace, Blas::workspace_bytes(architecture_));
    });
    blas_.emplace(architecture_, std::bit_cast<void*>(workspace));
  }
  return *blas_;
}

bool Gpu::launch(const GemmCall& call) { return blas().run(call, stream_); }

// Records cuBLAS's launches as a graph, without running them. Capture has its own stream, so other
// threads can still wait for the main stream. Relaxed mode lets them allocate meanwhile, and lets
// cuBLAS load a kernel that it has not used before.
CUgraph Gpu::capture(const GemmCall& call) {
  check(driver().cuStreamBeginCapture(capture_stream_, CU_STREAM_CAPTURE_MODE_RELAXED),
        "begin a capture");
  CUgraph graph = nullptr;
  const auto abandon = [&] {
    driver().cuStreamEndCapture(capture_stream_, &graph);
    if (graph != nullptr) driver().cuGraphDestroy(graph);
    return nullptr;
  };
  try {
    if (!blas().run(call, capture_stream_)) return abandon();
  } catch (...) {
    abandon();
    throw;
  }
  check(driver().cuStreamEndCapture(capture_stream_, &graph), "end a capture");
  return graph;
}

PendingErrors Gpu::watch(std::span<const Instruction> instructions) {
  const auto may_fault = [](const Instruction& x) {
    return info(x.opcode).has(OpcodeInfo::kMayFault);
  };
  if (std::ranges::none_of(instructions, may_fault)) return {};
  const std::shared_ptr<FailureLog>& log = instructions[0].output().storage->backend().failures();
  if (faults_.is_full()) wait();
  return faults_.open(log);
}

void Gpu::wait() {
  check(driver().cuStreamSynchronize(stream_), "finish its work");
  faults_.close_all();  // the stream is idle and we hold the lock, so no kernel is writing a record
  if (is_spoiled_) std::rethrow_exception(spoiled_by_);
}

void Gpu::wait_for_checks() {
  if (is_forked()) return;
  const std::unique_lock guard(mutex_, std::try_to_lock);
  if (!guard.owns_lock() || !faults_.any_is_open()) return;
  const ContextGuard context(context_);
  if (driver().cuStreamSynchronize(stream_) == CUDA_SUCCESS) faults_.close_all();
}

}  // namespace wick::cuda
