// Parsing a device's name. This file is separate so that the remote backend and OpenSSL are linked
// only into programs that call Device::parse, or that connect to a server themselves.
#include <charconv>

#include "check.hpp"

namespace wick {

Device Device::parse(std::string_view name) {
  if (name == "cpu") return cpu();
  if (name == "cuda") return cuda();
  if (name == "best") return best();
  if (name.starts_with("remote:")) return remote(name.substr(7));
  if (name.starts_with("cuda:")) {
    int index = 0;
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + 5, last, index);
    if (error == std::errc() && end == last) return cuda(index);
  }
  fail<DeviceError>("'{}' is not a device: use cpu, cuda, cuda:N, remote:HOST:PORT or best.", name);
}

}  // namespace wick
