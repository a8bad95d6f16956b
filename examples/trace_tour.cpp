// One training step, seen four ways, and what a view is. The tour in docs/ walks through the
// output. Given a folder, it also writes pictures and a timeline there.
#include <fstream>
#include <wick/wick.hpp>

using namespace wick;

namespace {

void write(const std::string& path, const std::string& text) {
  std::ofstream file(path);
  if (!(file << text << std::flush)) throw FileError("cannot write " + path);
  std::cout << "wrote " << path << '\n';
}

void describe(const char* name, const Tensor& view) {
  std::cout << name << ": shape " << view.shape() << ", strides " << view.strides() << ", reads";
  for (const int64_t value : view.to_vector<int64_t>()) std::cout << ' ' << value;
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    std::cout << "usage: trace_tour [FOLDER]\n";
    return 0;
  }
  manual_seed(0);
  reset_tensor_ids();
  const DeviceGuard guard(Device::best());
  nn::Sequential net{nn::Linear(4, 8), nn::ReLU(), nn::Linear(8, 3)};
  optim::SGD sgd(net.parameters(), {.lr = 0.1});
  const Tensor x = randn({5, 4});
  const Tensor y = randint(0, 3, {5});
  const auto step = [&] {
    sgd.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    sgd.step();
  };

  Trace trace({.synchronize = true});
  step();
  std::cout << "1. Ops, under their modules. %n is the tensor with that id.\n\n" << trace;
  const std::string picture = trace.to_graphviz();
  const std::string timeline = trace.to_chrome_json();

  std::cout << "\n2. The same as data: the slowest op.\n\n";
  TraceEvent slowest;
  for (const TraceEvent& event : trace.events()) {
    if (event.type == TraceEvent::Type::op && event.duration_us > slowest.duration_us)
      slowest = event;
  }
  std::cout << slowest.name << " took " << slowest.duration_us << " microseconds\n";

  {
    const Trace detailed({.instructions = true});
    x.logsumexp(1);
    std::cout << "\n3. What one op is made of, down to its instructions.\n\n" << detailed;
  }

  {
    const Trace queued;  // one that synchronized would end the plan after every op
    compile(step)();
    std::cout << "\n4. The step's instructions before and after fusion. s<n> is a storage.\n\n";
    bool in_plan = false;
    for (const TraceEvent& event : queued.events()) {
      in_plan = in_plan || event.name == "plan";
      if (in_plan)
        std::cout << std::string(2 * static_cast<size_t>(event.depth), ' ') << event.name << '\n';
    }
  }

  std::cout << "\n5. Views of one storage, which holds 0 to 5.\n\n";
  const Tensor m = arange(6).view({2, 3});
  describe("m", m);
  describe("m.transpose()", m.transpose());
  describe("m.flip(1)", m.flip(1));
  describe("m[1].expand({2, 3})", m[1].expand({2, 3}));

  if (argc > 1) {
    const std::string folder = argv[1];
    write(folder + "/trace.dot", picture);    // dot -Tsvg trace.dot
    write(folder + "/trace.json", timeline);  // open it at ui.perfetto.dev
    write(folder + "/tape.dot", tape_to_graphviz(nn::cross_entropy(net(x), y), net.parameters()));
  }
} catch (const std::exception& error) {
  std::cerr << "trace_tour: " << error.what() << '\n';
  return 1;
}
