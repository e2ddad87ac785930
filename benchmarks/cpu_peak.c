// The most multiply-adds a second that one x86 core can do, with no memory traffic.
// cc -O1 benchmarks/cpu_peak.c -o cpu_peak && ./cpu_peak
#include <stdio.h>
#include <time.h>

// With AVX2, 32 products of bytes take three instructions, and 8 products of floats take one.
#define INT8(sum, spare)                          \
    "vpmaddubsw %ymm14, %ymm15, %ymm" #spare "\n" \
    "vpmaddwd %ymm13, %ymm" #spare ", %ymm" #spare "\n" \
    "vpaddd %ymm" #spare ", %ymm" #sum ", %ymm" #sum "\n"
#define FLOAT(sum) "vfmadd231ps %ymm14, %ymm15, %ymm" #sum "\n"
// With AVX-512 VNNI, 64 products of bytes take one.
#define VNNI(sum) "vpdpbusd %zmm14, %zmm15, %zmm" #sum "\n"

int main(void) {
    const long rounds = 20000000;
    for (int repeat = 0; repeat < 5; repeat++) {
        clock_t start = clock();
        for (long round = 0; round < rounds; round++)
            __asm__(INT8(0, 8) INT8(1, 9) INT8(2, 10) INT8(3, 11) INT8(4, 8) INT8(5, 9) INT8(6, 10) INT8(7, 11));
        clock_t middle = clock();
        __asm__("vzeroall");
        for (long round = 0; round < rounds; round++)
            __asm__(FLOAT(0) FLOAT(1) FLOAT(2) FLOAT(3) FLOAT(4) FLOAT(5) FLOAT(6) FLOAT(7) FLOAT(8) FLOAT(9));
        double billions = rounds * 1e-9 * CLOCKS_PER_SEC;
        printf("int8 %.0f, float32 %.0f billion a second\n", 8 * 32 * billions / (middle - start),
               10 * 8 * billions / (clock() - middle));
        if (__builtin_cpu_supports("avx512vnni")) {
            start = clock();
            for (long round = 0; round < rounds; round++)
                __asm__(VNNI(0) VNNI(1) VNNI(2) VNNI(3) VNNI(4) VNNI(5) VNNI(6) VNNI(7) VNNI(8) VNNI(9));
            printf("int8 with VNNI %.0f billion a second\n", 10 * 64 * billions / (clock() - start));
        }
    }
}
