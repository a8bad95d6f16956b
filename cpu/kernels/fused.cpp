// The fused opcodes that the CPU has a kernel for. An op whose opcode is not listed here falls back
// on its definition in ordinary ops.
//
// A short kernel can be written here. A long one gets its own file.
#include "kernels.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

void run_softmax(Context& caller, const Instruction& instruction);               // softmax.cpp
void run_cross_entropy(Context& caller, const Instruction& in);                  //
void run_topk(Context& context, const Instruction& instruction);                 // topk.cpp
void run_scatter_unsorted(Context& context, const Instruction& instruction);     // scatter.cpp
void run_nonzero(Context& context, const Instruction& instruction);              // nonzero.cpp
void run_recurrence(Context& context, const Instruction& instruction);           // rows.cpp
void run_convolution(Context& context, const Instruction& instruction);          // convolution.cpp
void run_pooling(Context& context, const Instruction& instruction);              // pooling.cpp
void run_bilinear(Context& context, const Instruction& instruction);             // bilinear.cpp
void run_attention(Context& context, const Instruction& instruction);            // attention.cpp
void run_layer_norm(Context& context, const Instruction& instruction);           // layer_norm.cpp
void run_layer_norm_backward(Context& context, const Instruction& instruction);  //
void run_map_reduce(Context& context, const Instruction& instruction);           // map_reduce.cpp

Kernel fused_kernel(Opcode opcode) {
  switch (opcode) {
    case Opcode::softmax:
    case Opcode::log_softmax:
      return run_softmax;
    case Opcode::cross_entropy:
      return run_cross_entropy;
    case Opcode::topk:
      return run_topk;
    case Opcode::scatter_unsorted:
      return run_scatter_unsorted;
    case Opcode::nonzero:
      return run_nonzero;
    case Opcode::recurrence:
      return run_recurrence;
    case Opcode::conv2d:
    case Opcode::conv2d_input:
    case Opcode::conv2d_weight:
      return run_convolution;
    case Opcode::max_pool2d:
    case Opcode::max_pool2d_input:
    case Opcode::avg_pool2d:
    case Opcode::avg_pool2d_input:
      return run_pooling;
    case Opcode::bilinear:
    case Opcode::bilinear_input:
      return run_bilinear;
    case Opcode::attention:
    case Opcode::attention_backward:
      return run_attention;
    case Opcode::layer_norm:
      return run_layer_norm;
    case Opcode::layer_norm_backward:
      return run_layer_norm_backward;
    case Opcode::map_reduce:
      return run_map_reduce;
    default:
      return nullptr;
  }
}

}  // namespace wick::cpu
