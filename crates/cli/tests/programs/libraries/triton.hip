// Launches kernels that Triton compiled, and checks them against NumPy's answers.
//
//   triton KERNELS DATA [ROUNDS | --loop]
//
// KERNELS is a folder that devkit's kernels.py wrote, and DATA one from triton_answers.py.
#include "library.h"

#include <fstream>

static std::string kernel_folder, data_folder;

template <typename T>
static std::vector<T> read(const std::string& name) {
  std::ifstream file(data_folder + "/" + name, std::ios::binary | std::ios::ate);
  expect_equal(("can read " + name).c_str(), 0, bool(file), true);
  std::vector<T> values(file.tellg() / sizeof(T));
  file.seekg(0).read(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T));
  return values;
}

struct Input : DeviceArray<char> {
  explicit Input(const std::vector<char>& bytes) : DeviceArray(bytes.size()) { upload(bytes); }
};

struct Kernel {
  std::string name;
  hipModule_t module;
  hipFunction_t function;
  unsigned work_items = 0, lds_bytes = 0;
  std::vector<int> sizes = read<int>(name + ".sizes");
  std::vector<double> answer = read<double>(name + ".answer");

  explicit Kernel(const std::string& name) : name(name) {
    CHECK(hipModuleLoad(&module, (kernel_folder + "/" + name + ".hsaco").c_str()));
    CHECK(hipModuleGetFunction(&function, module, name.c_str()));
    std::ifstream(kernel_folder + "/" + name + ".launch") >> work_items >> lds_bytes;
  }
  ~Kernel() { CHECK(hipModuleUnload(module)); }

  Input input(const char* which) { return Input(read<char>(name + "." + which)); }

  // The arguments are the inputs, the output, the sizes, and two buffers that these kernels do not use.
  std::vector<float> run(dim3 groups, std::vector<void*> inputs) {
    DeviceArray<float> out(answer.size());
    out.upload(std::vector<float>(answer.size(), NAN));
    void* unused = nullptr;
    std::vector<void*> arguments;
    for (void*& input : inputs) arguments.push_back(&input);
    arguments.push_back(&out.data);
    for (int& size : sizes) arguments.push_back(&size);
    arguments.insert(arguments.end(), 2, &unused);
    CHECK(hipModuleLaunchKernel(function, groups.x, groups.y, 1, work_items, 1, 1, lds_bytes, nullptr,
                                arguments.data(), nullptr));
    return downloaded(out);
  }
};

static unsigned tiles(int size, int tile) { return (size + tile - 1) / tile; }

struct Kernels {
  Kernel add{"add"}, softmax{"softmax"}, matmul{"matmul"};

  void round(unsigned) {
    expect_close("add", add.run(tiles(add.sizes[0], 1024), {add.input("a").data, add.input("b").data}), add.answer, 0);
    const unsigned rows = softmax.answer.size() / softmax.sizes[0];
    expect_close("softmax", softmax.run(rows, {softmax.input("x").data}), softmax.answer, 4e-6);
    const dim3 groups(tiles(matmul.sizes[0], 64), tiles(matmul.sizes[1], 64));
    expect_close("matmul", matmul.run(groups, {matmul.input("a").data, matmul.input("b").data}), matmul.answer, 2e-6, 10);
  }
};

int main(int argc, char** argv) {
  if (argc < 3) return fprintf(stderr, "usage: %s KERNELS DATA [ROUNDS | --loop]\n", argv[0]), 2;
  kernel_folder = argv[1];
  data_folder = argv[2];
  argv[2] = argv[0];
  return run_library<Kernels>(argc - 2, argv + 2);
}
