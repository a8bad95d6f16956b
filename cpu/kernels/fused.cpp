// The fused opcodes that the CPU has a kernel for. One that is not listed runs as its definition.
//
// A short kernel can be written here. A long one has a file of its own.
#include "kernels.hpp"
#include "loops/rectangles.hpp"

namespace wick::cpu {

void run_softmax(const Instruction& instruction);              // softmax.cpp
void run_cross_entropy(const Instruction& instruction);        //
void run_topk(const Instruction& instruction);                 // topk.cpp
void run_scatter_in_turn(const Instruction& instruction);      // unsorted.cpp
void run_scatter_add_in_turn(const Instruction& instruction);  //
void run_true_places(const Instruction& instruction);          //
void run_recurrence(const Instruction& instruction);           // rows.cpp
void run_convolution(const Instruction& instruction);          // convolution.cpp
void run_pooling(const Instruction& instruction);              // pooling.cpp
void run_bilinear(const Instruction& instruction);             // bilinear.cpp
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
    case Opcode::topk:
      return run_topk;
    case Opcode::scatter_in_turn:
      return run_scatter_in_turn;
    case Opcode::scatter_add_in_turn:
      return run_scatter_add_in_turn;
    case Opcode::true_places:
      return run_true_places;
    case Opcode::recurrence:
      return run_recurrence;
    case Opcode::sum_of_squares:
      return run_reduction;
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
    case Opcode::batch_norm_training:
    case Opcode::batch_norm:
    case Opcode::batch_norm_backward:
    case Opcode::group_norm:
    case Opcode::group_norm_backward:
      return run_batch_norm;
    default:
      return nullptr;
  }
}

}  // namespace wick::cpu
