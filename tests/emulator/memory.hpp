// Global memory: the blocks of cuMemAlloc, and the pinned host memory that a GPU can also reach.
//
// Handing out malloc's addresses would let the host read them, and let an overrun land in the next
// block unseen. So a device address is made up, from the block's serial number and an offset:
//
//   bit 62     bits 61 to 36     bits 35 to 0
//   1          serial number     0xFFFFFF00 + offset
//
// No host has such addresses, so reading one there crashes. Blocks lie 64 GiB apart and numbers are
// never reused, so an overrun or a use after free always misses. A block starts aligned to the 256
// bytes that CUDA promises and no more, and just below a multiple of 2^32, where address arithmetic
// in 32 bits would lose a carry.
#pragma once

#include <cstddef>
#include <cstdint>

namespace wick::emulator {

using Address = uint64_t;

// What fresh memory holds. It is NaN in every floating type, and -1 in every signed one.
inline constexpr std::byte kPoison{0xFF};

inline constexpr uint64_t kDeviceBytes = uint64_t{8} << 30;

enum class Access { read, write };

// A range of device addresses, and where its bytes really are.
struct Region {
  Address begin = 0;
  uint64_t size = 0;
  std::byte* data = nullptr;

  bool holds(Address address, uint64_t bytes) const {
    return address - begin < size && bytes <= size - (address - begin);
  }
};

Address allocate_device(uint64_t bytes);  // 0 if there is no room
void free_device(Address address);
std::byte* allocate_pinned(uint64_t bytes);

inline bool is_device(Address address) { return address >> 62 == 1; }
bool is_pinned(Address address, uint64_t bytes);

// The block, of either kind, that holds all these bytes. Faults if there is none.
Region global_region(Address address, uint64_t bytes);

// Where the bytes really are. The access counts toward the footprint of a running graph node.
std::byte* reach(Address address, uint64_t bytes, Access access);

}  // namespace wick::emulator
