// Prints a function type as the agent's table spells it: the result, then each parameter, with
// tabs between. A type that the table cannot express comes out as `?` and the reason.
#pragma once

#include <cstdio>
#include <type_traits>

struct hipGraphExec;
struct ihipStream_t;

static size_t third_register(size_t, size_t, size_t third) { return third; }

// For a structure of at most 16 bytes. Each register that it takes shifts the arguments after it.
template <class T> size_t integer_registers_taken() {
  alignas(T) char zeros[sizeof(T)] = {};
  auto volatile call = reinterpret_cast<size_t (*)(T, size_t, size_t, size_t)>(third_register);
  return call(*reinterpret_cast<T*>(zeros), 2, 1, 0);
}

template <class T> void print_type() {
  if constexpr (std::is_void_v<T>) {
    std::printf("()");
  } else if constexpr (std::is_same_v<T, ihipStream_t*>) {
    std::printf("Stream");
  } else if constexpr (std::is_same_v<T, hipGraphExec*>) {
    std::printf("Graph");
  } else if constexpr (std::is_pointer_v<T> || std::is_reference_v<T>) {
    std::printf("Ptr");
  } else if constexpr (std::is_enum_v<T>) {
    print_type<std::underlying_type_t<T>>();
  } else if constexpr (std::is_same_v<T, bool>) {
    std::printf("bool");
  } else if constexpr (alignof(T) > 8) {
    std::printf("?is aligned to more than 8 bytes");
  } else if constexpr (std::is_arithmetic_v<T>) {
    char kind = std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u';
    std::printf("%c%zu", kind, 8 * sizeof(T));
  } else if constexpr (!std::is_trivially_copyable_v<T>) {
    std::printf("?is passed by a hidden reference");
  } else if (sizeof(T) <= 16 && integer_registers_taken<T>() != (sizeof(T) + 7) / 8) {
    std::printf("?is a small structure that is not passed in integer registers alone");
  } else if constexpr (sizeof(T) == 8 && alignof(T) == 8) {
    std::printf("u64");
  } else {
    std::printf("Struct<u%zu, %zu>", 8 * alignof(T), sizeof(T) / alignof(T));
  }
}

template <class Function> struct Signature;

template <class Result, class... Parameters> struct Signature<Result(Parameters...)> {
  static void print() {
    print_type<Result>();
    ((std::putchar('\t'), print_type<Parameters>()), ...);
    std::putchar('\n');
  }
};
