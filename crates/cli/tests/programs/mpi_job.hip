// Steps of kernels, each ended by a collective. Rank 2 is slow: it sleeps, and has one more kernel.
#include <hip/hip_runtime.h>
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include "obey.h"

extern "C" __global__ void step(int* count) { atomicAdd(count, 1); }
extern "C" __global__ void extra(int* count) { atomicAdd(count, 1); }

int main(int argc, char** argv) {
  int *count, rank, total;
  EXPECT(hipHostMalloc(&count, sizeof *count) == hipSuccess);
  *count = 0;
  step<<<1, 1>>>(count);
  EXPECT(hipDeviceSynchronize() == hipSuccess);
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  // These bind no other rank, and the ranks have different numbers of them.
  for (int i = 0; i < rank; ++i) MPI_Barrier(MPI_COMM_SELF);
  for (int i = 0; i < 10; ++i) {
    step<<<1, 1>>>(count);
    if (rank == 2) usleep(150000), extra<<<1, 1>>>(count);
    EXPECT(hipDeviceSynchronize() == hipSuccess);
    EXPECT(MPI_Allreduce(count, &total, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD) == MPI_SUCCESS);
    EXPECT(total == 4 + 5 * (i + 1));
  }
  for (int i = 0; i < 5; ++i) MPI_Barrier(MPI_COMM_WORLD);
  int ranks[4], back[4];
  MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, MPI_COMM_WORLD);
  MPI_Alltoall(ranks, 1, MPI_INT, back, 1, MPI_INT, MPI_COMM_WORLD);
  MPI_Reduce(&back[3], &total, 1, MPI_INT, MPI_SUM, 1, MPI_COMM_WORLD);
  MPI_Bcast(&total, 1, MPI_INT, 1, MPI_COMM_WORLD);
  EXPECT(ranks[3] == 3 && total == 6);
  MPI_Finalize();
}
