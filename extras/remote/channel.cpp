// A channel's life: connect, do the TLS handshake, exchange greetings, then read and write frames
// until the connection closes.
#include "channel.hpp"

#include <fcntl.h>

#include <asio/connect.hpp>
#include <asio/post.hpp>
#include <asio/read.hpp>
#include <asio/write.hpp>
#include <charconv>
#include <cstring>

#include "check.hpp"
#include "system/system.hpp"

namespace wick::remote {

namespace {

constexpr double kHandshakeTimeout = 10;  // seconds; the peer is not yet authenticated
constexpr auto kBatchingDelay = std::chrono::milliseconds(1);

// At least five heartbeats per timeout, so that one late heartbeat does not close the connection.
double tick_for(double timeout) { return std::clamp(timeout / 5, 0.01, 1.0); }

}  // namespace

tcp::resolver::results_type resolve(std::string_view address) {
  const size_t colon = address.rfind(':');
  std::string_view host = address.substr(0, colon);
  const std::string_view port = colon == std::string_view::npos ? "" : address.substr(colon + 1);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  std::uint16_t number = 0;
  const auto [end, problem] = std::from_chars(port.begin(), port.end(), number);
  if (host.empty() || problem != std::errc() || end != port.end()) {
    fail<DeviceError>("'{}' is not an address: use HOST:PORT, such as 127.0.0.1:7878.", address);
  }
  asio::io_context io;
  asio::error_code error;
  auto endpoints = tcp::resolver(io).resolve(host, port, tcp::resolver::numeric_service, error);
  if (error) fail<DeviceError>("cannot find the host '{}': {}.", host, error.message());
  return endpoints;
}

std::string address_of(const tcp::endpoint& endpoint) {
  const std::string host = endpoint.address().to_string();
  return fmt::format("{}:{}", endpoint.address().is_v6() ? '[' + host + ']' : host,
                     endpoint.port());
}

void require_sensible_timeout(double seconds) {
  if (!(seconds >= 0.1 && seconds <= 1e6)) {
    fail<ValueError>("a timeout must be from 0.1 to 1000000 seconds, not {}.", seconds);
  }
}

auto Channel::then(void (Channel::*next)()) {
  return [this, next](const asio::error_code& error, const auto&... /*result*/) {
    if (error == asio::error::operation_aborted) return;  // a timer was reset
    error ? close_after(error) : (this->*next)();
  };
}

Channel::Channel(Side side, std::string_view secret, double timeout)
    : tls_(side, secret), side_(side), timeout_(timeout), tick_(tick_for(timeout)) {}

Channel::Channel(const tcp::resolver::results_type& server, std::string_view secret, double timeout)
    : Channel(Side::client, secret, timeout) {
  asio::async_connect(stream_.next_layer(), server, then(&Channel::shake_hands));
  start();
}

Channel::Channel(tcp::socket client, std::string_view secret, double timeout)
    : Channel(Side::server, secret, timeout) {
  const tcp protocol = client.local_endpoint().protocol();
  stream_.next_layer().assign(protocol, client.release());
  shake_hands();
  start();
}

Channel::~Channel() { close(kHungUp); }

void Channel::start() {
  wait_for_tick();
  thread_ = os::start_thread("wick-remote", [this] {
    try {
      io_.run();
    } catch (const std::exception& error) {
      close(error.what());
    }
    asio::error_code ignored;
    std::ignore = stream_.next_layer().close(ignored);
  });
}

void Channel::shake_hands() {
  // Close on exec: a child process must not keep the connection, and the server's memory, alive.
  ::fcntl(stream_.next_layer().native_handle(), F_SETFD, FD_CLOEXEC);
  stream_.next_layer().set_option(tcp::no_delay(true));  // the channel does its own batching
  stream_.async_handshake(side_, then(&Channel::greet));
}

void Channel::greet() {
  greeting_.timeout_ms = static_cast<std::uint32_t>(timeout_ * 1000);
  asio::async_write(stream_, asio::buffer(&greeting_, sizeof(Greeting)),
                    then(&Channel::read_greeting));
}

void Channel::read_greeting() {
  asio::async_read(stream_, asio::buffer(&greeting_, sizeof(Greeting)), then(&Channel::open));
}

void Channel::open() {
  if (greeting_.name != Greeting().name) return close("it does not speak Wick's protocol");
  if (greeting_.version != kVersion) {
    return close(fmt::format("it speaks version {} of the protocol, and this build version {}",
                             greeting_.version, kVersion));
  }
  silence_ = 0;
  tick_ = std::min(tick_, tick_for(greeting_.timeout_ms / 1000.0));
  wait_for_tick();
  read_length();
  const std::lock_guard lock(mutex_);
  if (state_ == State::opening) state_ = State::open;
  changed_.notify_all();
}

bool Channel::wait_until_open() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return state_ != State::opening; });
  return state_ == State::open;
}

bool Channel::is_open() {
  const std::lock_guard lock(mutex_);
  return state_ == State::open;
}

void Channel::read_length() {
  asio::async_read(stream_, asio::buffer(&length_, kLengthBytes), then(&Channel::read_frame));
}

void Channel::read_frame() {
  silence_ = 0;
  if (length_ == 0) return read_length();
  if (length_ > kMaxFrame) {
    return close(fmt::format("it sent a frame of {} bytes; the limit is {}", length_, kMaxFrame));
  }
  reading_.resize(length_);
  const auto on_progress = [this](const asio::error_code& error, size_t /*so_far*/) {
    silence_ = 0;  // on a slow link, one frame may take longer than the timeout
    return error ? 0 : kMaxFrame;
  };
  asio::async_read(stream_, asio::buffer(reading_), on_progress, then(&Channel::deliver));
}

void Channel::deliver() {
  {
    const std::lock_guard lock(mutex_);
    is_stalled_ = is_ready_;
    if (is_stalled_) return;
    std::swap(ready_, reading_);
    is_ready_ = true;
  }
  changed_.notify_all();
  read_length();
}

bool Channel::receive(Bytes& frame, std::optional<std::chrono::seconds> timeout) {
  std::unique_lock lock(mutex_);
  const auto has_news = [this] { return is_ready_ || state_ == State::closed; };
  if (timeout) {
    changed_.wait_for(lock, *timeout, has_news);
  } else {
    changed_.wait(lock, has_news);
  }
  if (state_ == State::closed || !is_ready_) return false;
  std::swap(frame, ready_);
  is_ready_ = false;
  if (std::exchange(is_stalled_, false)) asio::post(io_, [this] { deliver(); });
  return true;
}

bool Channel::send(ByteSpan message, ByteSpan data) {
  const size_t size = message.size() + data.size();
  if (size > kMaxFrame) fail<ValueError>("a message of {} bytes does not fit in a frame.", size);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    return filling_.size() - kLengthBytes + size <= kMaxFrame || state_ == State::closed;
  });
  if (state_ == State::closed) return false;
  filling_.insert(filling_.end(), message.begin(), message.end());
  filling_.insert(filling_.end(), data.begin(), data.end());
  if (std::exchange(will_write_, true)) return true;
  asio::post(io_, [this] {
    batch_timer_.expires_after(kBatchingDelay);
    batch_timer_.async_wait([this](const asio::error_code& error) {
      if (!error) write(/*even_if_empty=*/false);
    });
  });
  return true;
}

void Channel::flush() {
  asio::post(io_, [this] { write(/*even_if_empty=*/false); });
}

void Channel::write(bool even_if_empty) {
  if (is_writing_) return;
  {
    const std::lock_guard lock(mutex_);
    will_write_ = even_if_empty || filling_.size() > kLengthBytes;
    if (!will_write_) return;
    std::swap(filling_, writing_);
    filling_.resize(kLengthBytes);
  }
  changed_.notify_all();
  is_writing_ = true;
  const auto length = static_cast<std::uint32_t>(writing_.size() - kLengthBytes);
  std::memcpy(writing_.data(), &length, kLengthBytes);
  asio::async_write(stream_, asio::buffer(writing_), then(&Channel::written));
}

void Channel::written() {
  is_writing_ = false;
  write(/*even_if_empty=*/false);
  // While reading is stalled, no heartbeat can arrive. So a completed write counts as proof that
  // the peer is alive.
  const std::lock_guard lock(mutex_);
  if (is_stalled_) silence_ = 0;
}

void Channel::wait_for_tick() {
  ticker_.expires_after(std::chrono::milliseconds(std::lround(tick_ * 1000)));
  ticker_.async_wait(then(&Channel::tick));
}

// Silence is counted in ticks, not read from the clock. Otherwise a process that was suspended for
// a while would wake up and conclude that its peer had timed out.
void Channel::tick() {
  const bool is_opening = !is_open();
  const double limit = is_opening ? std::min(timeout_, kHandshakeTimeout) : timeout_;
  silence_ += tick_;
  if (silence_ >= limit) {
    return close(fmt::format(
        "{} {:g} s", is_opening ? "it gave no answer within" : "it has been silent for", limit));
  }
  if (!is_opening) write(/*even_if_empty=*/true);
  wait_for_tick();
}

void Channel::close_after(const asio::error_code& error) {
  const bool hung_up = error == asio::ssl::error::stream_truncated || error == asio::error::eof ||
                       error == asio::error::connection_reset || error == asio::error::broken_pipe;
  if (is_open()) return close(hung_up ? std::string(kHungUp) : error.message());
  if (hung_up) {
    return close(side_ == Side::server
                     ? "it hung up during the handshake"
                     : "it hung up during the handshake, as a server that is full does");
  }
  if (error.category() != asio::error::get_ssl_category()) return close(error.message());
  close(
      fmt::format("the secrets differ, or the other side is not Wick (TLS: {})", error.message()));
}

void Channel::close(std::string_view reason) {
  const std::lock_guard lock(mutex_);
  if (state_ == State::closed) return;
  state_ = State::closed;
  why_closed_ = reason;
  changed_.notify_all();
  io_.stop();
}

std::string Channel::why_closed() {
  const std::lock_guard lock(mutex_);
  return why_closed_;
}

}  // namespace wick::remote
