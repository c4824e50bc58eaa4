// Heat spreading over a plate: a five-point stencil, offloaded with OpenMP. Two kernels a step.
//
//   clang -O2 -fopenmp --offload-arch=gfx942 stencil.c -o stencil
//   wavetap record --virtual-gpu --stats -- ./stencil [STEPS]
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 32, CELLS = SIDE * SIDE };

static float relaxed(const float* plate, int cell) {
  int row = cell / SIDE, column = cell % SIDE;
  if (row == 0 || row == SIDE - 1 || column == 0 || column == SIDE - 1) return plate[cell];
  return (plate[cell - 1] + plate[cell + 1] + plate[cell - SIDE] + plate[cell + SIDE]) / 4;
}

static void sweep(const float* from, float* to) {
#pragma omp target teams distribute parallel for map(to : from[:CELLS]) map(from : to[:CELLS])
  for (int cell = 0; cell < CELLS; ++cell) to[cell] = relaxed(from, cell);
}

static void sweep_on_host(const float* from, float* to) {
#pragma omp parallel for num_threads(2)
  for (int cell = 0; cell < CELLS; ++cell) to[cell] = relaxed(from, cell);
}

int main(int argc, char** argv) {
  int steps = argc > 1 ? atoi(argv[1]) : 10;
  if (steps < 1) return fprintf(stderr, "usage: %s [STEPS]\n", argv[0]), 2;
  if (omp_get_num_devices() == 0) return fprintf(stderr, "FAIL: OpenMP found no GPU\n"), 1;

  static float plate[CELLS], expected[CELLS], scratch[CELLS];
  for (int cell = 0; cell < CELLS; ++cell) plate[cell] = expected[cell] = cell * 37 % 101;

  // The plate stays on the GPU for all the steps, so the sweeps copy nothing.
#pragma omp target data map(tofrom : plate) map(alloc : scratch)
  for (int step = 0; step < steps; ++step) {
    sweep(plate, scratch);
    sweep(scratch, plate);
  }

  for (int step = 0; step < steps; ++step) {
    sweep_on_host(expected, scratch);
    sweep_on_host(scratch, expected);
  }
  for (int cell = 0; cell < CELLS; ++cell) {
    if (plate[cell] != expected[cell]) {
      fprintf(stderr, "FAIL: cell %d is %g, not %g\n", cell, plate[cell], expected[cell]);
      return 1;
    }
  }
  printf("PASS: launched %d kernels\n", 2 * steps);
}
