// Stubs for a build without remote devices.
#include <wick/remote.hpp>

#include "backend.hpp"
#include "check.hpp"

namespace wick {

namespace {

[[noreturn]] void fail_as_absent() {
  fail<DeviceError>(
      "Wick was built without remote devices. Install Asio, OpenSSL and CLI11, and configure with "
      "-Dremote=enabled.");
}

}  // namespace

Device Device::remote(std::string_view /*address*/) { fail_as_absent(); }
Backend& remote_backend(int /*index*/) { fail_as_absent(); }
std::string remote_address(int /*index*/) { fail_as_absent(); }

namespace remote {

Device connect(std::string_view /*address*/, const ClientOptions& /*options*/) { fail_as_absent(); }
void disconnect(Device /*device*/) { fail_as_absent(); }
CompileStats compile_stats(Device /*device*/) { fail_as_absent(); }

class Server::Listener {};
Server::Server(ServerOptions /*options*/) { fail_as_absent(); }
Server::~Server() = default;
std::string Server::address() const { fail_as_absent(); }
int Server::clients() const { fail_as_absent(); }
int64_t Server::memory() const { fail_as_absent(); }

}  // namespace remote
}  // namespace wick
