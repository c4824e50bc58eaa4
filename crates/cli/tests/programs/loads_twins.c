// Loads a rewritten code object through the HSA runtime, and says what lies at a symbol.
//
//   loads_twins FILE SYMBOL DISTANCE
//
// It prints the 8 bytes that follow the 64 at DISTANCE from the symbol's address.
#include <hsa/hsa.h>
#include <hsa/hsa_ven_amd_loader.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) do { if ((call) != HSA_STATUS_SUCCESS) { puts("failed: " #call); exit(1); } } while (0)

static hsa_status_t keep_gpu(hsa_agent_t agent, void* gpu) {
  hsa_device_type_t type;
  CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
  if (type == HSA_DEVICE_TYPE_GPU) *(hsa_agent_t*)gpu = agent;
  return HSA_STATUS_SUCCESS;
}

int main(int argc, char** argv) {
  hsa_agent_t gpu;
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  hsa_executable_symbol_t symbol;
  hsa_symbol_kind_t kind;
  uint64_t address;
  if (argc != 4) return 2;
  CHECK(hsa_init());
  CHECK(hsa_iterate_agents(keep_gpu, &gpu));
  CHECK(hsa_code_object_reader_create_from_file(open(argv[1], O_RDONLY), &reader));
  CHECK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
  CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
  CHECK(hsa_executable_freeze(executable, NULL));
  CHECK(hsa_executable_get_symbol_by_name(executable, argv[2], &gpu, &symbol));
  CHECK(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_TYPE, &kind));
  const int is_kernel = kind == HSA_SYMBOL_KIND_KERNEL;
  CHECK(hsa_executable_symbol_get_info(
      symbol, is_kernel ? HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT : HSA_EXECUTABLE_SYMBOL_INFO_VARIABLE_ADDRESS, &address));

  hsa_ven_amd_loader_1_00_pfn_t loader;
  const void* on_host;
  CHECK(hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof loader, &loader));
  CHECK(loader.hsa_ven_amd_loader_query_host_address((void*)(address + atoll(argv[3]) + 64), &on_host));
  printf("%s %.8s\n", is_kernel ? "kernel" : "variable", (const char*)on_host);
  return 0;
}
