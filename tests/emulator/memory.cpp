// The table of blocks behind the addresses that memory.hpp describes.
#include "memory.hpp"

#include <algorithm>
#include <bit>
#include <vector>

#include "fault.hpp"
#include "footprint.hpp"

namespace wick::emulator {
namespace {

constexpr Address kDeviceBit = Address{1} << 62;
constexpr int kOffsetBits = 36;
constexpr Address kFirstOffset = 0xFFFFFF00;

auto& blocks = *new std::vector<std::vector<std::byte>>;  // by serial number; empty once freed
auto& pinned = *new std::vector<Region>;
uint64_t bytes_in_use = 0;

uint64_t number_of(Address address) { return (address - kDeviceBit) >> kOffsetBits; }
Address start_of(uint64_t number) { return kDeviceBit + (number << kOffsetBits) + kFirstOffset; }

std::vector<std::byte>& block_at(Address address) {
  if (!is_device(address) || number_of(address) >= blocks.size()) {
    fault("{:#x} is neither device memory nor pinned memory", address);
  }
  std::vector<std::byte>& block = blocks[number_of(address)];
  if (block.empty()) fault("{:#x} is in a block that has been freed", address);
  return block;
}

const Region* find_pinned(Address address, uint64_t bytes) {
  const auto found =
      std::ranges::find_if(pinned, [&](const Region& each) { return each.holds(address, bytes); });
  return found != pinned.end() ? &*found : nullptr;
}

}  // namespace

Address allocate_device(uint64_t bytes) {
  if (bytes == 0) fault("a block cannot have 0 bytes");
  if (bytes > kDeviceBytes - bytes_in_use) return 0;
  blocks.emplace_back(bytes, kPoison);
  bytes_in_use += bytes;
  return start_of(blocks.size() - 1);
}

void free_device(Address address) {
  std::vector<std::byte>& block = block_at(address);
  if (address != start_of(number_of(address))) fault("{:#x} is not a block's start", address);
  bytes_in_use -= block.size();
  block = std::vector<std::byte>();
}

std::byte* allocate_pinned(uint64_t bytes) {
  constexpr std::align_val_t kPage{4096};
  auto* memory = new (kPage) std::byte[bytes];
  std::fill_n(memory, bytes, kPoison);
  pinned.push_back({std::bit_cast<Address>(memory), bytes, memory});
  return memory;
}

bool is_pinned(Address address, uint64_t bytes) { return find_pinned(address, bytes) != nullptr; }

Region global_region(Address address, uint64_t bytes) {
  if (const Region* region = find_pinned(address, bytes)) return *region;
  std::vector<std::byte>& block = block_at(address);
  const Region region{start_of(number_of(address)), block.size(), block.data()};
  if (!region.holds(address, bytes)) {
    fault("out of bounds: {} bytes at offset {} of a block of {}", bytes,
          static_cast<int64_t>(address - region.begin), region.size);
  }
  return region;
}

std::byte* reach(Address address, uint64_t bytes, Access access) {
  const Region region = global_region(address, bytes);
  if (current_footprint != nullptr) current_footprint->add(address, bytes, access);
  return region.data + (address - region.begin);
}

}  // namespace wick::emulator
