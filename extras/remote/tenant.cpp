// Counts and zeroes the memory blocks that a tenant takes. tenant.hpp explains the design.
#include "tenant.hpp"

#include "check.hpp"

namespace wick::remote {

Tenant::Tenant(Host& host, std::function<bool()> is_connected)
    : host_(host),
      device_(backend_for(host.device)),
      is_connected_(std::move(is_connected)),
      turn_(host.turn, std::defer_lock),
      cache_(fmt::format("the server, with a limit of {} MiB,", host.memory_limit >> 20),
             {[this](int64_t bytes) { return take_block(bytes); },
              [this](std::byte* block) { return_block(block); }}) {
  const std::lock_guard lock(host_.tenants_mutex);
  host_.tenants.push_back(this);
}

Tenant::~Tenant() {
  const std::lock_guard lock(host_.tenants_mutex);
  std::erase(host_.tenants, this);
}

// An idle client's cached blocks count against the limit too. So before failing, empty every
// tenant's cache and try again.
std::byte* Tenant::allocate(int64_t bytes) {
  try {
    return cache_.allocate(bytes);
  } catch (const OutOfMemoryError&) {
    const std::lock_guard lock(host_.tenants_mutex);
    for (Tenant* tenant : host_.tenants) tenant->empty_cache();
  }
  return cache_.allocate(bytes);
}

PendingErrors Tenant::run(const Instruction& instruction) {
  if (!is_connected()) fail<DeviceError>("the client has gone.");
  return device_.run(instruction);
}

std::byte* Tenant::take_block(int64_t bytes) {
  if (host_.memory.fetch_add(bytes) + bytes <= host_.memory_limit) {
    try {
      const View block{std::make_shared<Storage>(host_.device, bytes), DType::float32,
                       Layout::contiguous(bytes / size_of(DType::float32))};
      const Scalar zero = 0;
      device_.run({.outputs = std::array{Argument(block)},
                   .inputs = std::array{Argument(zero)},
                   .program = &Program::identity()});
      return blocks_.emplace(block.data(), block.storage).first->first;
    } catch (const OutOfMemoryError&) {
      // Return null below. The cache then frees its unused blocks, and tries once more.
    }
  }
  host_.memory -= bytes;
  return nullptr;
}

void Tenant::return_block(std::byte* block) {
  const int64_t bytes = blocks_.at(block)->bytes();
  blocks_.erase(block);
  device_.empty_cache();  // or the device's allocator would keep the block, uncounted
  host_.memory -= bytes;
}

void Tenant::begin_turn() {
  if (!host_.device.is_cpu() && !turn_.owns_lock()) turn_.lock();
}

void Tenant::end_turn() {
  if (!turn_.owns_lock()) return;
  try {
    device_.synchronize();
  } catch (const Error&) {
    failures()->add(Failure::from(std::current_exception()));
  }
  turn_.unlock();
}

}  // namespace wick::remote
