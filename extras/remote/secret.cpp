// Finding the shared secret, and generating one.
//
// Anyone who records a handshake can test guesses against it offline, so a password will not do:
// the secret must be long and random. It is never a command-line argument, since `ps` shows those
// to every user.
#include "secret.hpp"

#include <fmt/ranges.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "check.hpp"

namespace wick::remote {

namespace {

namespace fs = std::filesystem;

constexpr size_t kShortest = 16;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string secret_file() {
  if (std::string named = variable("WICK_TOKEN_FILE"); !named.empty()) return named;
  if (variable("HOME").empty()) fail<DeviceError>("there is no secret: set WICK_TOKEN.");
  return variable("HOME") + "/.wick/token";
}

std::string read_secret(const std::string& path) {
  std::ifstream file(path);
  if (!file) {
    fail<DeviceError>("there is no secret: WICK_TOKEN is not set, and {} cannot be read ({}).",
                      path, std::strerror(errno));
  }
  if ((fs::status(path).permissions() & (fs::perms::group_all | fs::perms::others_all)) !=
      fs::perms::none) {
    fail<DeviceError>("other users can get at the secret in {0}. Run `chmod 600 {0}`.", path);
  }
  std::string line;
  std::getline(file, line);
  return line;
}

// mkstemp creates a file that only its owner can read. The file is linked into place once it is
// complete, so if two servers start together, one link succeeds and both read the same secret.
void make_secret(const std::string& path) {
  std::array<unsigned char, 32> random{};
  if (RAND_bytes(random.data(), random.size()) != 1) {
    fail<DeviceError>("OpenSSL has no random numbers to make a secret from.");
  }
  const std::string line = fmt::format("{:02x}\n", fmt::join(random, ""));

  std::error_code reported_below;
  fs::create_directories(fs::path(path).parent_path(), reported_below);
  std::string draft = path + ".XXXXXX";
  const int file = ::mkstemp(draft.data());
  const bool made = file >= 0 && ::write(file, line.data(), line.size()) == std::ssize(line) &&
                    (::link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const int error = errno;
  if (file >= 0) {
    ::close(file);
    ::unlink(draft.c_str());
  }
  if (!made) fail<DeviceError>("cannot write a secret to {}: {}.", path, std::strerror(error));
}

}  // namespace

std::string find_secret(const std::string& given) {
  std::string secret = given.empty() ? variable("WICK_TOKEN") : given;
  if (secret.empty()) secret = read_secret(secret_file());
  if (secret.size() < kShortest) {
    fail<DeviceError>(
        "the secret is too short: it has {} characters, and needs at least {}. "
        "`openssl rand -hex 32` makes a good one.",
        secret.size(), kShortest);
  }
  return secret;
}

std::string find_or_make_secret(const std::string& given,
                                const std::function<void(const std::string&)>& log) {
  if (given.empty() && variable("WICK_TOKEN").empty() && !fs::exists(secret_file())) {
    make_secret(secret_file());
    log("made a secret in " + secret_file());
  }
  return find_secret(given);
}

}  // namespace wick::remote
