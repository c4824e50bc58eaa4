// Finds the edges in four images at once, each on its own stream: upload, blur, edge filter,
// download. A fifth stream waits for their events and counts the edge pixels of all four.
// Nine kernels a round.
#include "example.h"

constexpr int images = 4, side = 128, pixels = side * side, tile = 16, threshold = 24;

// The image wraps around at its borders.
__host__ __device__ inline int pixel(const int* image, int x, int y) {
  return image[(y & (side - 1)) * side + (x & (side - 1))];
}

template <int Radius>
__host__ __device__ int blur_at(const int* image, int x, int y) {
  int sum = 0;
  for (int dy = -Radius; dy <= Radius; ++dy) {
    for (int dx = -Radius; dx <= Radius; ++dx) sum += pixel(image, x + dx, y + dy);
  }
  return sum / ((2 * Radius + 1) * (2 * Radius + 1));
}

__host__ __device__ inline int edge_at(const int* image, int x, int y) {
  int across = pixel(image, x + 1, y) - pixel(image, x - 1, y);
  int down = pixel(image, x, y + 1) - pixel(image, x, y - 1);
  return (across < 0 ? -across : across) + (down < 0 ? -down : down);
}

template <int Radius>
__global__ void blur(const int* in, int* out) {
  int x = blockIdx.x * tile + threadIdx.x, y = blockIdx.y * tile + threadIdx.y;
  out[y * side + x] = blur_at<Radius>(in, x, y);
}

__global__ void find_edges(const int* in, int* out) {
  int x = blockIdx.x * tile + threadIdx.x, y = blockIdx.y * tile + threadIdx.y;
  out[y * side + x] = edge_at(in, x, y);
}

__global__ void count_edges(const int* edges, int* count) {
  int mine = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < images * pixels; i += gridDim.x * blockDim.x) {
    mine += edges[i] > threshold;
  }
  atomicAdd(count, mine);
}

struct Streams {
  DeviceArray<int> device_in{images * pixels}, device_blurred{images * pixels};
  DeviceArray<int> device_edges{images * pixels}, device_count{1};
  int *in, *edges, *count;  // Pinned, so that copies do not block the host.
  hipStream_t streams[images], counter;
  hipEvent_t filtered[images];

  Streams() {
    CHECK(hipHostMalloc(&in, device_in.bytes));
    CHECK(hipHostMalloc(&edges, device_edges.bytes));
    CHECK(hipHostMalloc(&count, device_count.bytes));
    for (hipStream_t& stream : streams) CHECK(hipStreamCreate(&stream));
    for (hipEvent_t& event : filtered) CHECK(hipEventCreate(&event));
    CHECK(hipStreamCreate(&counter));
  }

  ~Streams() {
    CHECK(hipStreamDestroy(counter));
    for (hipEvent_t event : filtered) CHECK(hipEventDestroy(event));
    for (hipStream_t stream : streams) CHECK(hipStreamDestroy(stream));
    for (int* buffer : {in, edges, count}) CHECK(hipHostFree(buffer));
  }

  // The first image gets a wide blur, so its stream is the one that the count waits for.
  static bool is_wide(int image) { return image == 0; }

  void submit(int image) {
    const dim3 grid(side / tile, side / tile), block(tile, tile);
    const size_t at = image * pixels, bytes = pixels * sizeof(int);
    hipStream_t stream = streams[image];
    CHECK(hipMemcpyAsync(device_in.data + at, in + at, bytes, hipMemcpyHostToDevice, stream));
    if (is_wide(image)) {
      blur<4><<<grid, block, 0, stream>>>(device_in.data + at, device_blurred.data + at);
    } else {
      blur<1><<<grid, block, 0, stream>>>(device_in.data + at, device_blurred.data + at);
    }
    launched();
    find_edges<<<grid, block, 0, stream>>>(device_blurred.data + at, device_edges.data + at);
    launched();
    CHECK(hipEventRecord(filtered[image], stream));
    CHECK(hipMemcpyAsync(edges + at, device_edges.data + at, bytes, hipMemcpyDeviceToHost, stream));
  }

  // Returns the image's number of edge pixels.
  int verify(int image) {
    const int* source = in + image * pixels;
    std::vector<int> blurred(pixels);
    for (int i = 0; i < pixels; ++i) {
      blurred[i] = (is_wide(image) ? blur_at<4> : blur_at<1>)(source, i % side, i / side);
    }
    CHECK(hipStreamSynchronize(streams[image]));
    int found = 0;
    for (int i = 0; i < pixels; ++i) {
      int edge = edge_at(blurred.data(), i % side, i / side);
      expect_equal("edges", image * pixels + i, edges[image * pixels + i], edge);
      found += edge > threshold;
    }
    return found;
  }

  void round(unsigned seed) {
    for (int i = 0; i < images * pixels; ++i) in[i] = scramble(i, seed, 256);
    *count = 0;
    CHECK(hipMemcpyAsync(device_count.data, count, sizeof(int), hipMemcpyHostToDevice, counter));
    for (int image = 0; image < images; ++image) {
      submit(image);
      CHECK(hipStreamWaitEvent(counter, filtered[image], 0));
    }
    count_edges<<<8, 256, 0, counter>>>(device_edges.data, device_count.data);
    launched();
    CHECK(hipMemcpyAsync(count, device_count.data, sizeof(int), hipMemcpyDeviceToHost, counter));

    int expected = 0;
    for (int image = 0; image < images; ++image) expected += verify(image);
    CHECK(hipStreamSynchronize(counter));
    expect_equal("count", 0, *count, expected);
  }
};

int main(int argc, char** argv) { return run<Streams>(argc, argv, 50); }
