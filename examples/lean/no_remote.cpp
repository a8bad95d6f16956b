// A stub for the remote backend, which `./run` links into an example that uses a local device.
#include "check.hpp"

namespace wick {

Device Device::remote(std::string_view /*address*/) {
  fail<DeviceError>(
      "./run linked this program without remote devices. Give the device to ./run itself, which "
      "then builds them.");
}

}  // namespace wick
