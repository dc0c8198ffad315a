// Compiler vector types of FV_VECTOR_BYTES.
//
// Everything in the vector headers has internal linkage and avoids the standard library's inline functions:
// the linker would otherwise be free to keep an AVX-512 copy for callers on any CPU.
#pragma once

#include "../kernels.h"

#include <cstring>
#include <initializer_list>

#define FV_OUT_OF_LINE __attribute__((noinline))
#define FV_ROLLED _Pragma("GCC unroll 1")

// GCC would see which registers a callee spares, hold rarely used values in those, and spill the sums instead.
#if __has_attribute(noipa)
#define FV_SPILLS_CALLER __attribute__((noipa))
#else
#define FV_SPILLS_CALLER FV_OUT_OF_LINE
#endif

// Inlined and unrolled, the builds that only check the kernels would take many minutes to compile.
#if defined(FV_EMULATED) || defined(__SANITIZE_ADDRESS__)
#define FV_INLINE inline
#define FV_LAMBDA
#define FV_UNROLL
#else
#define FV_INLINE inline __attribute__((always_inline))
#define FV_LAMBDA __attribute__((always_inline))
#define FV_UNROLL _Pragma("GCC unroll 32")
#endif

namespace {

constexpr int WIDTH = FV_VECTOR_BYTES;
constexpr int LANES = WIDTH / 4;       // 32-bit values in a vector
constexpr int PARTS = FV_LINE / WIDTH; // vectors in a line

typedef uint8_t  u8v __attribute__((vector_size(WIDTH)));
typedef int8_t   i8v __attribute__((vector_size(WIDTH)));
typedef uint16_t u16v __attribute__((vector_size(WIDTH)));
typedef int16_t  i16v __attribute__((vector_size(WIDTH)));
typedef uint32_t u32v __attribute__((vector_size(WIDTH)));
typedef int32_t  i32v __attribute__((vector_size(WIDTH)));
typedef float    f32v __attribute__((vector_size(WIDTH)));
typedef uint16_t u16h __attribute__((vector_size(WIDTH / 2))); // one for each lane

template <class V> FV_INLINE V load(const void * from) {
    V value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class V> FV_INLINE void store(void * to, V value) {
    std::memcpy(to, &value, sizeof value);
}

FV_INLINE f32v splat(float value) {
    return value - f32v{};
}

FV_INLINE int smaller(int a, int b) {
    return a < b ? a : b;
}

FV_INLINE i32v lane_numbers() {
    i32v numbers = {};
    FV_UNROLL
    for (int i = 0; i < LANES; ++i) {
        numbers[i] = i;
    }
    return numbers;
}

// Lane i takes lane i ^ distance. With a constant distance this is one shuffle.
template <class V> FV_INLINE V swap_lanes(V value, int distance) {
#ifdef __clang__
    V swapped = {};
    FV_UNROLL
    for (int i = 0; i < LANES; ++i) {
        swapped[i] = value[i ^ distance];
    }
    return swapped;
#else
    return __builtin_shuffle(value, lane_numbers() ^ distance);
#endif
}

// Hides from the compiler where the value in a general register came from.
template <class T> FV_INLINE void keep_as_scalar(T & value) {
    asm("" : "+r"(value));
}

// Four words, gathered in a general register. Loading into a lane would take a slot from the vector units.
template <class F> FV_INLINE uint64_t gather_four(F word) {
    uint64_t words = word(0);
    FV_UNROLL
    for (int i = 1; i < 4; ++i) {
        words |= uint64_t(word(i)) << 16 * i;
        keep_as_scalar(words); // or GCC regroups these, at one more shift
    }
    return words;
}

// For `shuffle_bytes`: each lane takes these four of its own bytes. NONE gives zero.
constexpr int NONE = -1;

FV_INLINE u8v bytes_of_lane(int a, int b, int c, int d) {
    const auto pick = [](int which, int place) FV_LAMBDA {
        return (which == NONE ? 128 + u32v{} : u32v((lane_numbers() & 3) * 4 + which)) << 8 * place;
    };
    return u8v(pick(a, 0) | pick(b, 1) | pick(c, 2) | pick(d, 3));
}

FV_INLINE u8v triple(u8v value) {
    return value + value + value;
}

#ifndef FV_DOTS_BY_LANE
// Four consecutive inputs, as `dot` takes them for every row of a strip.
FV_INLINE u8v load_quad(const int8_t * values) {
    return u8v(load<uint32_t>(values) + u32v{});
}
#endif

// Bits from the neighbouring byte shift in; callers mask them off.
template <int BITS> FV_INLINE u8v shift_bytes(u8v value) {
    return u8v(u16v(value) >> BITS);
}

// Stops GCC from regrouping or copying a chain of sums, which spills them to the stack and halves the speed.
template <class V> FV_INLINE void keep_in_register([[maybe_unused]] V & value) {
#if defined(__AVX2__) && !defined(FV_EMULATED)
    asm("" : "+v"(value));
#endif
}

// Keeps what uses `address` from being moved ahead of what makes `value`. It costs no instruction.
FV_INLINE void wait_for([[maybe_unused]] u8v value, [[maybe_unused]] uintptr_t & address) {
#if defined(__AVX2__) && !defined(FV_EMULATED)
    asm("" : "+r"(address) : "v"(value));
#elif defined(__aarch64__)
    asm("" : "+r"(address) : "w"(value));
#endif
}

// Leaves the registers to what is used more often.
template <class T> FV_INLINE void keep_in_memory(T & value) {
    asm("" : "+m"(value));
}

// Stops the compiler from holding what a loop stores in spilled registers, which only copies it twice more.
FV_INLINE void forget_memory() {
    asm volatile("" : : : "memory");
}

// Rounds a product before it is added to, which compilers otherwise do at some settings and not at others.
FV_INLINE f32v unfused(f32v product) {
#if defined(__AVX2__) && !defined(FV_EMULATED)
    keep_in_register(product);
#else
    keep_in_memory(product);
#endif
    return product;
}

// Into the second-level cache: the first allows too few requests at a time to fill the bus. `offset` may lead past
// the end of the data, which a prefetch is allowed to.
FV_INLINE void prefetch(const void * base, size_t offset) {
    __builtin_prefetch(reinterpret_cast<const void *>(reinterpret_cast<uintptr_t>(base) + offset), 0, 2);
}

// From there into the first-level cache.
FV_INLINE void prefetch_near(const void * base, size_t offset) {
    __builtin_prefetch(reinterpret_cast<const void *>(reinterpret_cast<uintptr_t>(base) + offset), 0, 3);
}

FV_INLINE void prefetch_ahead(const void * at) {
    prefetch(at, FV_PREFETCH_BYTES);
}

template <int N> struct constant {
    static constexpr int value = N;
};

// Calls body(constant<n>) for a run-time n in [1, MOST].
template <int MOST, class F> FV_INLINE void with_constant(int n, F body) {
    if (n == MOST) {
        body(constant<MOST>{});
    } else if constexpr (MOST > 1) {
        with_constant<MOST - 1>(n, body);
    }
}

} // namespace
