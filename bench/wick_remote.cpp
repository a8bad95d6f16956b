// What a remote device costs, against a server on loopback. Usage: wick_remote THREADS
//
// Each line compares two ways of doing one thing. They take turns, so that both meet the same
// noise, and each figure is the median of its rounds.
#include <asio/connect.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>
#include <asio/write.hpp>
#include <sstream>
#include <wick/remote.hpp>
#include <wick/wick.hpp>

#include "channel.hpp"
#include "check.hpp"

using namespace wick;
using remote::tcp;
using Clock = std::chrono::steady_clock;

namespace {

const std::string kSecret = "a secret for the benchmark alone";

struct Medians {
  double first;  // in seconds
  double second;
  double ratio;  // of the second to the first, taken within each round
};

Medians compare(int rounds, const std::function<void()>& first,
                const std::function<void()>& second) {
  const auto seconds = [](const std::function<void()>& work) {
    const auto start = Clock::now();
    work();
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  first();  // a warm-up
  second();
  std::vector<Medians> results(rounds);
  for (Medians& round : results) {
    round.first = seconds(first);
    round.second = seconds(second);
    round.ratio = round.second / round.first;
  }
  const auto median = [&](double Medians::* figure) {
    std::ranges::sort(results, {}, figure);
    return results[rounds / 2].*figure;
  };
  return {median(&Medians::first), median(&Medians::second), median(&Medians::ratio)};
}

// The network of the Fashion-MNIST example, on random data of the same size.
class Training {
 public:
  explicit Training(Device device) : device_(device) {
    const DeviceGuard guard(device);
    manual_seed(0);
    train_ = {rand({60'000, 784}), randint(0, 10, {60'000})};
    net_ = nn::Sequential{nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                          nn::Linear(128, 10)};
    adam_.emplace(net_.parameters());
    step_ = compile([this](const Tensor& x, const Tensor& y) {
      adam_->zero_grad();
      Tensor loss = nn::cross_entropy(net_(x), y);
      loss.backward();
      adam_->step();
      return loss;
    });
  }

  void steps(int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      step_(train_.x.narrow(0, i * 128, 128), train_.y.narrow(0, i * 128, 128));
    }
    synchronize(device_);
  }

  void epoch() {
    std::ostringstream terminal;
    auto batches =
        data::progress(train_.batches(128, {.shuffle = true}), {.out = &terminal, .live = true});
    for (auto [x, y] : batches) batches.show("loss", step_(x, y));
  }

 private:
  Device device_;
  data::Dataset train_;
  nn::Sequential net_;
  std::optional<optim::Adam> adam_;
  std::function<Tensor(const Tensor&, const Tensor&)> step_;
};

// Passes bytes on after a delay, however many are on their way, as a long cable does.
void delay(tcp::socket& from, tcp::socket& to, Clock::duration lag) {
  asio::io_context later;
  auto busy = asio::make_work_guard(later);
  const std::jthread sender([&] { later.run(); });
  asio::error_code error;
  for (std::array<char, 1 << 16> buffer{}; !error;) {
    std::string piece(buffer.data(), from.read_some(asio::buffer(buffer), error));
    asio::post(later, [&to, piece = std::move(piece), due = Clock::now() + lag] {
      std::this_thread::sleep_until(due);
      asio::error_code closed;
      asio::write(to, asio::buffer(piece), closed);
    });
  }
  ::shutdown(to.native_handle(), SHUT_RDWR);
  busy.reset();
}

void time_steps(Device far) {
  constexpr int kSteps = 200;
  Training here(Device::cpu());
  Training there(far);
  const auto [local, remote, ratio] =
      compare(31, [&] { here.steps(kSteps); }, [&] { there.steps(kSteps); });
  fmt::print("compiled step  local {:.0f} us, remote {:.0f} us: {:.2f}x\n", local / kSteps * 1e6,
             remote / kSteps * 1e6, ratio);
}

// The bare stream is OpenSSL straight on two sockets, with the same cipher and the same bytes.
void time_copies(Device far) {
  constexpr int kBytes = 128 << 20;
  asio::io_context io;
  tcp::acceptor acceptor(io, remote::resolve("127.0.0.1:0").begin()->endpoint());
  tcp::socket near_end(io);
  near_end.connect(acceptor.local_endpoint());
  tcp::socket far_end = acceptor.accept();
  remote::Tls client(remote::Side::client, kSecret);
  remote::Tls server(remote::Side::server, kSecret);
  using Ssl = std::unique_ptr<SSL, decltype(&SSL_free)>;
  const Ssl writer(SSL_new(client.context().native_handle()), SSL_free);
  const Ssl reader(SSL_new(server.context().native_handle()), SSL_free);
  SSL_set_fd(writer.get(), near_end.native_handle());
  SSL_set_fd(reader.get(), far_end.native_handle());
  SSL_set_connect_state(writer.get());
  SSL_set_accept_state(reader.get());

  const Tensor x = rand({kBytes / 4});
  const void* source = x.data_ptr<const float>();
  std::vector<char> sink(kBytes);
  const auto bare = [&] {
    const std::jthread sender([&] { SSL_write(writer.get(), source, kBytes); });
    for (int done = 0; done < kBytes;) {
      const int count = SSL_read(reader.get(), sink.data() + done, kBytes - done);
      if (count <= 0) fail<DeviceError>("the bare TLS stream broke.");
      done += count;
    }
  };
  const auto report = [&](const char* name, const std::function<void()>& copy) {
    const auto [tls_time, time, ratio] = compare(9, bare, copy);
    fmt::print("{:<14} bare TLS {:.0f} MB/s, Wick {:.0f} MB/s: {:.2f}x\n", name,
               kBytes / tls_time / 1e6, kBytes / time / 1e6, 1 / ratio);
  };
  const Tensor there = x.to(far);
  report("upload", [&] { synchronize(x.to(far).device()); });
  report("download", [&] { there.cpu(); });
}

void time_epochs(Device far, const std::string& server) {
  constexpr auto kEachWay = std::chrono::milliseconds(10);
  asio::io_context io;
  tcp::acceptor acceptor(io, remote::resolve("127.0.0.1:0").begin()->endpoint());
  const std::string address = remote::address_of(acceptor.local_endpoint());
  const std::jthread proxy([&] {
    tcp::socket client = acceptor.accept();
    tcp::socket onward(io);
    asio::connect(onward, remote::resolve(server));
    for (tcp::socket* socket : {&client, &onward}) socket->set_option(tcp::no_delay(true));
    const std::jthread back([&] { delay(onward, client, kEachWay); });
    delay(client, onward, kEachWay);
  });
  const Device distant = remote::connect(address, {.secret = kSecret});

  const Medians trip = compare(11, [&] { synchronize(far); }, [&] { synchronize(distant); });
  fmt::print("round trip     direct {:.2f} ms, delayed {:.2f} ms\n", trip.first * 1e3,
             trip.second * 1e3);
  Training near_run(far);
  Training far_run(distant);
  const auto [direct, delayed, ratio] =
      compare(11, [&] { near_run.epoch(); }, [&] { far_run.epoch(); });
  fmt::print("epoch          direct {:.3f} s, delayed {:.3f} s: {:.2f}x\n", direct, delayed, ratio);
  remote::disconnect(distant);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: wick_remote THREADS");
  set_num_threads(std::stoi(argv[1]));
  const remote::Server server({.listen = "127.0.0.1:0", .secret = kSecret});
  const Device far = remote::connect(server.address(), {.secret = kSecret});
  time_steps(far);
  time_copies(far);
  time_epochs(far, server.address());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
