/* All that a Cortex-M4 needs before the C library's start-up code: a vector table, and its
   floating-point unit switched on. The addresses are those of Arm's MPS2 board with AN386. */
#include <stdint.h>

void _start(void);

static void reset(void) {
  *(volatile uint32_t*)0xE000ED88 |= 0xFU << 20;
  __asm__ volatile("dsb; isb");
  _start();
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t stack;
  void (*start)(void);
} vectors = {0x20400000, reset};
