// Remote devices as a user meets them, against real servers on loopback.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <future>

#include "scratch.hpp"
#include "serving.hpp"

namespace {

// Gives an environment variable a value, or none, until the end of the scope.
class Variable {
 public:
  Variable(const char* name, const std::optional<std::string>& value) : name_(name) {
    if (const char* before = std::getenv(name)) before_ = before;
    set(value);
  }
  ~Variable() { set(before_); }

 private:
  void set(const std::optional<std::string>& value) const {
    value ? setenv(name_, value->c_str(), 1) : unsetenv(name_);
  }

  const char* name_;
  std::optional<std::string> before_;
};

// wick-server as a process, which can be killed or frozen.
class ServerProcess {
 public:
  ServerProcess() {
    const char* program = std::getenv("WICK_SERVER");
    if (program == nullptr) throw std::runtime_error("run this suite through `meson test`");
    std::array<std::string, 2> words{program, "--listen=127.0.0.1:0"};
    const std::array<char*, 3> argv{words[0].data(), words[1].data(), nullptr};
    const std::string log = scratch_.write("log", "");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY, 0);
    REQUIRE(posix_spawn(&process_, program, &actions, nullptr, argv.data(), environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
  }
  ~ServerProcess() {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }

  std::string address() const {
    REQUIRE(eventually([this] { return scratch_.read("log").ends_with('\n'); }));
    const std::string line = scratch_.read("log");
    const std::string_view opening = "listening on ";
    REQUIRE(line.starts_with(opening));
    return line.substr(opening.size(), line.size() - opening.size() - 1);
  }

  // Returns once the signal has had its effect.
  void signal(int number) const {
    siginfo_t what;
    kill(process_, number);
    waitid(P_PID, process_, &what, WEXITED | WSTOPPED | WNOWAIT);
  }

 private:
  Variable token_{"WICK_TOKEN", kSecret};
  Scratch scratch_;
  pid_t process_ = 0;
};

std::vector<float> trained_weights(Device device, bool compiled, uint64_t seed = 0) {
  const DeviceGuard guard(device);
  manual_seed(seed);
  const data::Dataset train{randn({100, 12}), randint(0, 3, {100})};
  nn::Sequential net{nn::Linear(12, 20), nn::ReLU(), nn::Dropout(0.1), nn::Linear(20, 3)};
  optim::Adam adam(net.parameters());
  const auto step = [&](const Tensor& x, const Tensor& y) {
    adam.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    adam.step();
  };
  const auto compiled_step = compile(step);
  for (auto [x, y] : train.batches(10, {.shuffle = true})) {
    compiled ? compiled_step(x, y) : step(x, y);
  }
  return net.state_dict()["0.weight"].to_vector<float>();
}

}  // namespace

TEST_CASE("training on a server gives the local weights, bit for bit") {
  const remote::Server server = serve();
  const bool compiled = GENERATE(false, true);
  const Device far = connect_to(server.address());
  CHECK(trained_weights(far, compiled) == trained_weights(Device::cpu(), compiled));
}

TEST_CASE("fashion_mnist saves the same weights from a server as from the CPU", "[.example]") {
  const ServerProcess process;
  const Scratch scratch;
  write_mnist_part(scratch, "train", 600);
  write_mnist_part(scratch, "t10k", 20);
  const auto weights_from = [&](const std::string& device) {
    const std::string command = "cd '" + scratch.folder() + "' && \"$WICK_FASHION_MNIST\" " +
                                "--data . --save weights --device " + device + " > log 2>&1";
    REQUIRE(std::system(command.c_str()) == 0);
    return scratch.read("weights");
  };
  CHECK((weights_from("remote:" + process.address()) == weights_from("cpu")));
}

TEST_CASE("the server fuses a compiled function, and plans it once") {
  const remote::Server server = serve();
  const Device far = connect_to(server.address());
  const auto f = compile([](const Tensor& x, int k) { return (x * k + 1).relu(); });
  const Tensor x = tensor({-1.f, 2.f}, {.device = far});
  for (int k = 1; k <= 5; ++k) CHECK_THAT(f(x, k), Equals({0, 2 * k + 1}));

  const CompileStats stats = remote::compile_stats(far);
  CHECK(stats.launches == 5);
  CHECK(stats.plans_made == 1);
  CHECK(stats.queued == 3);
  CHECK(stats.launched == 1);
}

TEST_CASE("a compiled function may read values, and use several devices") {
  const remote::Server server = serve();
  const Device far = connect_to(server.address());
  const auto f = compile([&](const Tensor& x) {
    const Tensor y = (x + 1).to(far) * 2;
    return y.sum().item<float>() > 0 ? (y + 1).cpu() * 10 : x;
  });
  CHECK_THAT(f(tensor({1.f, 2.f})), Equals({50, 70}));
  CHECK_THAT(f(tensor({-5.f, 2.f})), Equals({-5, 2}));
}

TEST_CASE("every dtype and size goes there and back") {
  const remote::Server server = serve();
  const Device far = connect_to(server.address());
  for (int i = 0; i < kDTypeCount; ++i) {
    const Tensor x = arange(6).reshape({2, 3}).to(static_cast<DType>(i));
    CHECK_THAT(x.to(far).transpose(0, 1), Equals(x.transpose(0, 1)));
  }
  const Tensor many_frames = arange(400'001);
  CHECK_THAT(many_frames.to(far).slice(0, {.start = 7}),
             Equals(many_frames.slice(0, {.start = 7})));

  const Tensor nothing = zeros({0, 3}).to(far);
  CHECK((nothing + 1).cpu().shape() == Dims{0, 3});
  CHECK_THAT(nothing.sum(0), Equals({0, 0, 0}));
}

TEST_CASE("a program may use two servers, and gradients cross between them") {
  const remote::Server first = serve();
  const remote::Server second = serve();
  const Tensor x = tensor({1.f, 2.f}, {.device = connect_to(first.address())}).requires_grad_();
  const Tensor y = x.to(connect_to(second.address()));
  CHECK_THROWS_WITH(x + y, Mentions("remote:" + first.address(), "remote:" + second.address()));
  (y * y).sum().backward();
  CHECK(x.grad().device() == x.device());
  CHECK_THAT(x.grad(), Equals({2, 4}));
}

TEST_CASE("a remote device has a name, in errors and in the trace") {
  const Variable token("WICK_TOKEN", kSecret);
  const remote::Server server = serve();
  const Device far = Device::parse("remote:" + server.address());
  CHECK(far == Device::remote(server.address()));
  CHECK(to_string(far) == "remote:" + server.address());

  const Trace trace;
  const Tensor y = ones({2}, {.device = far}).exp();
  CHECK_THAT((std::ostringstream() << trace).str(), Mentions("exp"));

  for (const char* name : {"remote:", "remote:127.0.0.1", "remote::80", "remote:127.0.0.1:65536"}) {
    CHECK_THROWS_WITH(Device::parse(name), Mentions("HOST:PORT"));
  }
  CHECK_THROWS_WITH(remote::disconnect(Device::cpu()), Mentions("not a remote device"));
}

TEST_CASE("a failure on the server is thrown at the next read, once, and names its op") {
  const remote::Server server = serve({.memory_limit = 1 << 20});
  const DeviceGuard guard(connect_to(server.address()));
  const auto bad_loss = [] { return nn::cross_entropy(zeros({1, 3}), tensor({7})); };
  const Tensor loss = GENERATE(false, true) ? compile(bad_loss)() : bad_loss();
  CHECK_THROWS_WITH(ones({1}).item<float>(), Mentions("cross_entropy", "label 7", "remote:"));
  CHECK_NOTHROW(synchronize());

  bad_loss();
  CHECK_THROWS_AS(synchronize(), IndexError);

  ones({1 << 20});
  CHECK_THROWS_WITH(synchronize(), Mentions("ones", "limit of 1 MiB"));
  zeros({1 << 20}, {.device = Device::cpu()}).to(current_device());
  CHECK_THROWS_WITH(synchronize(), Mentions("upload", "limit of 1 MiB"));
  std::vector<Tensor> halves{ones({1 << 17}), ones({1 << 17}), ones({1 << 17})};
  CHECK_THROWS_AS(synchronize(), OutOfMemoryError);
  halves.clear();
  CHECK(ones({1 << 17}).sum().item<float>() == 1 << 17);
}

TEST_CASE("a tensor that did not fit cannot be used, and nothing is updated from it") {
  const remote::Server server = serve({.memory_limit = 1 << 20});
  const DeviceGuard guard(connect_to(server.address()));
  const Tensor weight = ones({1});
  const Tensor gradient = ones({1});
  Tensor fits = full({150'000}, 7.f);
  const Tensor lost = ones({150'000});
  gradient += lost.sum();
  weight -= gradient;
  CHECK_THROWS_AS(synchronize(), OutOfMemoryError);
  CHECK(weight.item<float>() == 1);
  fits = Tensor();
  CHECK_THROWS_WITH(lost[0].item<float>(), Mentions("never computed"));
  CHECK_THROWS_WITH(lost.sum().item<float>(), Mentions("never computed"));
}

TEST_CASE("a tensor that was only partly computed stays lost until all of it is replaced") {
  constexpr int64_t kMost = 150'000;  // two of these do not fit
  const remote::Server server = serve({.memory_limit = 1 << 20});
  const DeviceGuard guard(connect_to(server.address()));
  const Tensor weight = ones({1});
  Tensor hog = full({kMost}, 5.f);
  Tensor x;
  const auto with_lost_piece = [&] {
    return cat({ones({1}), ones({kMost}).cumsum(0).narrow(0, 0, 9)});
  };
  SECTION("uploaded") { x = ones({kMost}, {.device = Device::cpu()}).to(current_device()); }
  SECTION("made there") { x = ones({kMost}); }
  SECTION("made by a plan") {
    x = compile([&] { return ones({kMost}); })();
  }
  SECTION("joined from pieces") { x = with_lost_piece(); }
  SECTION("joined by a plan") { x = compile(with_lost_piece)(); }
  hog = Tensor();
  weight.copy_(weight - x.mean());
  CHECK_THROWS_AS(synchronize(), OutOfMemoryError);
  CHECK(weight.item<float>() == 1);

  x[0].fill_(1);
  CHECK_THROWS_WITH(x.mean().item<float>(), Mentions("never computed"));
  x.index_put_(tensor({0}), 1);
  CHECK_THROWS_WITH(x.mean().item<float>(), Mentions("never computed"));
  x.fill_(2);
  CHECK(x.mean().item<float>() == 2);
}

TEST_CASE("after Adam's state did not fit, the same step can be tried again") {
  constexpr int64_t kSize = 40'000;  // six of these fit
  const remote::Server server = serve({.memory_limit = 1 << 20});
  const DeviceGuard guard(connect_to(server.address()));
  const Tensor weight = ones({kSize}).requires_grad_();
  optim::Adam adam({weight}, {.lr = 0.1});
  std::function<void()> step = [&] {
    adam.zero_grad();
    weight.sum().backward();
    adam.step();
  };
  if (GENERATE(false, true)) step = compile(step);

  Tensor hog = ones({3 * kSize});
  for (int i = 0; i < 3; ++i) step();
  CHECK_THROWS_AS(synchronize(), OutOfMemoryError);
  hog = Tensor();
  step();
  CHECK_THAT(weight.cpu(), AllClose(full({kSize}, 0.9).cpu()));
  CHECK(adam.state_dict()["0.step"].item<int64_t>() == 1);
}

TEST_CASE("the work of a client that has gone is dropped") {
  const remote::Server server = serve({.memory_limit = int64_t{1} << 44});
  const Device far = connect_to(server.address());
  const Tensor x = ones({1}, {DType::int8, far}).expand({1 << 30});
  const Tensor total = zeros({}, {DType::int64, far});
  std::function<void()> minutes_of_work = [&] {
    for (int i = 0; i < 1000; ++i) total += x.sum();
  };
  if (GENERATE(false, true)) minutes_of_work = compile(minutes_of_work);
  minutes_of_work();
  remote::disconnect(far);
  CHECK(eventually([&] { return is_empty(server); }));
}

TEST_CASE("freed memory serves other clients, and does not pile up in the process") {
  constexpr int64_t kLimit = 1 << 20;
  const remote::Server server = serve({.memory_limit = kLimit});
  const std::vector<Device> clients = {connect_to(server.address()), connect_to(server.address())};
  empty_cache(Device::cpu());
  for (int i = 0; i < 4; ++i) {
    const int64_t count = 230'000 - 20'000 * i;
    CHECK(ones({count}, {.device = clients[i % 2]}).sum().item<int64_t>() == count);
    synchronize(clients[i % 2]);
  }
  CHECK(memory_stats(Device::cpu()).cached_bytes < kLimit / 2);
}

TEST_CASE("a client never sees what another left in memory") {
  const remote::Server server = serve();
  const Device owner = connect_to(server.address());
  const Device snoop = connect_to(server.address());
  const auto peek = [&] { return empty({4096}, {.device = snoop}).abs().sum(); };
  const bool compiled = GENERATE(false, true);

  // The blocks end up in the device's own cache, as do those of a program that runs a server.
  full({4096}, 7.f, {.device = owner}).abs().sum().item<float>();
  remote::disconnect(owner);
  REQUIRE(eventually([&] { return server.clients() == 1; }));
  (full({4096}, 7.f) + full({4096}, 7.f)).sum();

  CHECK((compiled ? compile(peek)() : peek()).item<float>() == 0);
}

TEST_CASE("thirty-two clients at once get right answers, and leave no memory behind") {
  constexpr int kClients = 32;
  const remote::Server server = serve();
  const int64_t live_before = memory_stats(Device::cpu()).live_bytes;
  std::vector<Tensor> never_freed;
  never_freed.reserve(kClients);
  for (int i = 0; i < kClients; ++i) {
    never_freed.push_back(ones({1000}, {.device = connect_to(server.address())}));
  }
  CHECK(server.clients() == kClients);

  std::vector<std::future<std::vector<float>>> results;
  results.reserve(kClients);
  for (int i = 0; i < kClients; ++i) {
    results.push_back(
        std::async(std::launch::async, trained_weights, never_freed[i].device(), i % 2 == 0, i));
  }
  for (int i = 0; i < kClients; ++i) {
    CHECK(results[i].get() == trained_weights(Device::cpu(), i % 2 == 0, i));
  }

  CHECK(server.memory() > 0);
  for (const Tensor& x : never_freed) remote::disconnect(x.device());
  CHECK(eventually([&] { return is_empty(server); }));
  CHECK(memory_stats(Device::cpu()).live_bytes == live_before);
  CHECK_THROWS_WITH(never_freed[0] + 1, Mentions("disconnected"));
}

TEST_CASE("threads may share one remote device") {
  const remote::Server server = serve();
  const Device far = connect_to(server.address());
  auto other = std::async(std::launch::async, trained_weights, far, false, 1);
  CHECK(trained_weights(far, true, 2) == trained_weights(Device::cpu(), true, 2));
  CHECK(other.get() == trained_weights(Device::cpu(), false, 1));
}

TEST_CASE("a wrong or short secret is refused, and so is one client too many") {
  const remote::Server server = serve({.max_clients = 1});
  CHECK_THROWS_WITH(remote::connect(server.address(), {.secret = kSecret + "?"}),
                    Mentions(server.address(), "secrets differ"));
  CHECK_THROWS_WITH(remote::connect(server.address(), {.secret = "hunter2"}), Mentions("short"));
  CHECK_THROWS_WITH(remote::Server({.listen = "127.0.0.1:0", .secret = "hunter2"}),
                    Mentions("short"));
  CHECK_THROWS_WITH(remote::Server({.listen = server.address(), .secret = kSecret}),
                    Mentions("cannot listen", "in use"));

  REQUIRE(eventually([&] { return server.clients() == 0; }));
  const Device first = connect_to(server.address());
  CHECK_THROWS_WITH(connect_to(server.address()), Mentions("full"));
  CHECK_THAT(ones({1}, {.device = first}), Equals({1}));
}

TEST_CASE("with no secret, a server makes one that only its user can read") {
  namespace fs = std::filesystem;
  const Scratch scratch;
  const Variable home("HOME", scratch.folder());
  const Variable token("WICK_TOKEN", std::nullopt);
  const Variable file("WICK_TOKEN_FILE", std::nullopt);
  CHECK_THROWS_WITH(remote::connect(serve().address()), Mentions("no secret", "WICK_TOKEN"));

  CHECK(remote::ServerOptions().listen.starts_with("127.0.0.1:"));
  const remote::Server server({.listen = "127.0.0.1:0"});
  const std::string path = scratch.path(".wick/token");
  CHECK(fs::file_size(path) == 65);
  CHECK(fs::status(path).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK_THAT(ones({1}, {.device = remote::connect(server.address())}), Equals({1}));

  const Variable elsewhere("WICK_TOKEN_FILE", scratch.path("moved"));
  fs::rename(path, scratch.path("moved"));
  CHECK_NOTHROW(remote::connect(server.address()));
  fs::permissions(scratch.path("moved"), fs::perms::others_read, fs::perm_options::add);
  CHECK_THROWS_WITH(remote::connect(server.address()), Mentions("chmod 600"));
}

TEST_CASE("a killed server is an error, and one that comes back is a new device") {
  const ServerProcess process;
  const std::string address = process.address();
  const Tensor x = ones({3}, {.device = Device::remote(address)});
  process.signal(SIGKILL);
  CHECK_THROWS_WITH(x.cpu(), Mentions("remote:" + address, "closed the connection"));
  CHECK_THROWS_AS(compile([&] { return x + 1; })(), DeviceError);
  CHECK_THAT(ones({1}), Equals({1}));  // the CPU is none the worse

  const remote::Server again({.listen = address});
  CHECK(Device::remote(address) != x.device());
  CHECK_THAT(ones({1}, {.device = Device::remote(address)}), Equals({1}));
}

TEST_CASE("ops do not wait for a frozen server, until they are far ahead of it") {
  const ServerProcess process;
  const Tensor x = ones({3}, {.device = connect_to(process.address(), 1)});
  synchronize(x.device());
  process.signal(SIGSTOP);

  int ahead = 0;
  const auto run_ahead = [&] {
    for (; ahead < 100'000; ++ahead) x.add_(1);
  };
  CHECK_THROWS_WITH(run_ahead(), Mentions("silent for 1 s"));
  CHECK(ahead > 2000);
  CHECK(ahead < 5000);
}

TEST_CASE("a frozen server is an error for a read, an upload and a new connection") {
  const ServerProcess process;
  const Tensor x = ones({3}, {.device = connect_to(process.address(), 0.5)});
  const Device other = connect_to(process.address(), 0.5);
  process.signal(SIGSTOP);
  CHECK_THROWS_WITH(zeros({16 << 20}).to(other), Mentions("silent"));
  CHECK_THROWS_WITH(x.cpu(), Mentions("silent"));
  CHECK_THROWS_WITH(connect_to(process.address(), 0.2), Mentions("no answer within 0.2 s"));
}

TEST_CASE("a computation may take longer than either side's timeout") {
  constexpr std::chrono::duration<double> kTimeout(0.4);
  const remote::Server server =
      serve({.memory_limit = int64_t{1} << 44, .timeout = kTimeout.count()});
  const DeviceGuard guard(connect_to(server.address(), kTimeout.count()));

  // One instruction, made longer until it is long enough, with a large upload stuck behind it.
  const Tensor load = zeros({4 << 20}, {.device = Device::cpu()});
  const Tensor one = ones({1}, {.dtype = DType::int8});
  std::chrono::duration<double> taken(0);
  for (int64_t rows = 64; taken < 2 * kTimeout; rows *= 2) {
    const auto start = std::chrono::steady_clock::now();
    const Tensor sum = one.expand({rows, 1 << 20}).sum();
    load.to(current_device());
    REQUIRE(sum.item<int64_t>() == rows << 20);
    taken = std::chrono::steady_clock::now() - start;
  }
}
