// What the fuzz targets share. The readers take a path, so each input is put in a file in memory.
//
// A reader may give a result or throw FileError. Any other exception, a sanitizer's report, a
// large allocation or a slow input is a finding.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>
#include <wick/wick.hpp>

namespace wick::fuzz {

inline void require(bool holds) {
  if (!holds) std::abort();
}

template <class Reader>
int feed(const uint8_t* bytes, size_t size, const Reader& reader) {
  static const int file = memfd_create("input", 0);
  require(ftruncate(file, 0) == 0 && std::cmp_equal(pwrite(file, bytes, size, 0), size));
  try {
    reader("/proc/self/fd/" + std::to_string(file));
  } catch (const FileError&) {
    // refused, as bad input should be
  }
  return 0;
}

}  // namespace wick::fuzz
