// The fused opcodes that the CPU has a kernel for. One that is not listed runs as its definition.
//
// A short kernel can be written here. A long one has a file of its own.
#include "kernels.hpp"
#include "rectangles.hpp"

namespace wick::cpu {

void run_softmax(const Instruction& instruction);        // softmax.cpp
void run_cross_entropy(const Instruction& instruction);  //

void run_attention(const Instruction& instruction);            // attention.cpp
void run_layer_norm(const Instruction& instruction);           // layer_norm.cpp
void run_layer_norm_backward(const Instruction& instruction);  //
void run_batch_norm(const Instruction& instruction);           // batch_norm.cpp

Kernel fused_kernel(Opcode opcode) {
  switch (opcode) {
    case Opcode::softmax:
    case Opcode::log_softmax:
      return run_softmax;
    case Opcode::cross_entropy:
      return run_cross_entropy;
    case Opcode::attention:
    case Opcode::attention_backward:
      return run_attention;
    case Opcode::layer_norm:
      return run_layer_norm;
    case Opcode::layer_norm_backward:
      return run_layer_norm_backward;
    case Opcode::channel_moments:
    case Opcode::batch_norm:
    case Opcode::batch_norm_backward:
      return run_batch_norm;
    default:
      return nullptr;
  }
}

}  // namespace wick::cpu
