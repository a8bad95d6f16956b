// ResNet-18 (He and others, 2015) under timm's names, for check.py.
// Usage: wick-resnet18 DEVICE WEIGHTS.safetensors IMAGES.npy LOGITS.npy
#include <wick/wick.hpp>

using namespace wick;
using namespace wick::nn;

namespace {

Conv2d convolution(int64_t in, int64_t out, int64_t size, int64_t stride) {
  return {in, out, size, {.stride = stride, .padding = size / 2, .bias = false}};
}

struct Block : Module {
  Block(int64_t in, int64_t out)
      : conv1(add("conv1", convolution(in, out, 3, out / in))),
        bn1(add("bn1", BatchNorm2d(out))),
        conv2(add("conv2", convolution(out, out, 3, 1))),
        bn2(add("bn2", BatchNorm2d(out))),
        downsample(add(
            "downsample",
            in == out ? Sequential() : Sequential{convolution(in, out, 1, 2), BatchNorm2d(out)})) {}

  Tensor forward(const Tensor& x) override {
    return (bn2(conv2(bn1(conv1(x)).relu())) + downsample(x)).relu();
  }

  Module& conv1;
  Module& bn1;
  Module& conv2;
  Module& bn2;
  Module& downsample;
};

struct ResNet18 : Module {
  Module& conv1 = add("conv1", convolution(3, 64, 7, 2));
  Module& bn1 = add("bn1", BatchNorm2d(64));
  Module& layer1 = add("layer1", Sequential{Block(64, 64), Block(64, 64)});
  Module& layer2 = add("layer2", Sequential{Block(64, 128), Block(128, 128)});
  Module& layer3 = add("layer3", Sequential{Block(128, 256), Block(256, 256)});
  Module& layer4 = add("layer4", Sequential{Block(256, 512), Block(512, 512)});
  Module& fc = add("fc", Linear(512, 1000));

  Tensor forward(const Tensor& x) override {
    const Tensor stem = max_pool2d(bn1(conv1(x)).relu(), 3, {.stride = 2, .padding = 1});
    return fc(adaptive_avg_pool2d(layer4(layer3(layer2(layer1(stem)))), 1).flatten(1));
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 5) throw std::invalid_argument("usage: wick-resnet18 DEVICE WEIGHTS IMAGES LOGITS");
  const DeviceGuard guard(Device::parse(argv[1]));
  const NoGradGuard no_grad;
  ResNet18 net;
  net.load_state_dict(load_safetensors(argv[2]));
  net.eval();
  save_npy(argv[4], net(load_npy(argv[3]).to(current_device())));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
