// A program must be compiled for the same standard library as Wick was.
//
// Two of libstdc++'s flags change the layout of std::vector and std::string. A program whose flags
// differ from the library's would link, and then misread every list of tensors that it is given. So
// each source file calls functions whose names spell out its flags, and the library defines only
// the functions for its own flags. The linker's "undefined reference" then names the wrong flag.
#pragma once

#include <version>

namespace wick::detail {

#ifdef _GLIBCXX_DEBUG
#define WICK_CONTAINER_ABI needs_wick_built_with_GLIBCXX_DEBUG
#else
#define WICK_CONTAINER_ABI needs_wick_built_without_GLIBCXX_DEBUG
#endif

#if defined(_GLIBCXX_USE_CXX11_ABI) && !_GLIBCXX_USE_CXX11_ABI
#define WICK_STRING_ABI needs_wick_built_with_GLIBCXX_USE_CXX11_ABI_0
#else
#define WICK_STRING_ABI needs_wick_built_with_GLIBCXX_USE_CXX11_ABI_1
#endif

bool WICK_CONTAINER_ABI() noexcept;
bool WICK_STRING_ABI() noexcept;
[[maybe_unused]] static const bool kAbiMatches = WICK_CONTAINER_ABI() && WICK_STRING_ABI();

}  // namespace wick::detail
