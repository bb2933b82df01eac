#ifndef WZ_PRELUDE
#define WZ_PRELUDE
#pragma OPENCL FP_CONTRACT OFF
#define WZ_KERNEL(size) __kernel __attribute__((reqd_work_group_size(size, 1, 1))) void
#define WZ_FUNCTION static inline
#define WZ_GLOBAL __global
#define WZ_GROUP __local
#define WZ_GROUP_MEMORY(name, bytes) __local uchar name[bytes] __attribute__((aligned(16)))
#define wz_group() get_group_id(0)
#define wz_thread() get_local_id(0)
#define wz_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define wz_compare_and_swap atomic_cmpxchg
#define wz_atomic_add atomic_add
WZ_FUNCTION void wz_atomic_add_float(__global float* sum, float x) {
  for (uint old = 0, seen; (seen = atomic_cmpxchg((__global uint*)sum, old,
                                                  as_uint(as_float(old) + x))) != old;) {
    old = seen;
  }
}
WZ_FUNCTION float wz_from_float16(ushort bits) { return vload_half(0, (const half*)&bits); }
#define WZ_INDEX_FUNCTIONS(T)                 \
  WZ_FUNCTION T wz_min_##T(T a, T b) { return a < b ? a : b; }                     \
  WZ_FUNCTION T wz_max_##T(T a, T b) { return a < b ? b : a; }                     \
  WZ_FUNCTION T wz_divisor_##T(T b) { return b == 0 ? 1 : b; }                     \
  WZ_FUNCTION T wz_floor_div_##T(T a, T b) { return a / b - (a % b != 0 && (a ^ b) < 0); } \
  WZ_FUNCTION T wz_mod_##T(T a, T b) { return a - wz_floor_div_##T(a, b) * b; }
WZ_INDEX_FUNCTIONS(int)
WZ_INDEX_FUNCTIONS(long)
WZ_FUNCTION void wz_atomic_add_long(WZ_GLOBAL uint* words, ulong x) {
  const uint low = (uint)x;
  const uint high = (uint)(x >> 32) + (wz_atomic_add(words, low) + low < low);
  if (high != 0) wz_atomic_add(words + 1, high);
}
WZ_FUNCTION void wz_report(WZ_GLOBAL long* status, int fault, long value, long limit) {
  if (wz_compare_and_swap((WZ_GLOBAL int*)status, 0, fault) != 0) return;
  status[1] = value;
  status[2] = limit;
}
#endif

WZ_KERNEL(1) WOOTZ_KERNEL(
    WZ_GLOBAL uchar* base0, long offset0,
    WZ_GLOBAL uchar* base1, long offset1,
    WZ_GLOBAL uchar* base2, long offset2,
    WZ_GLOBAL uchar* scratch, WZ_GLOBAL long* status, int first_fault) {
  WZ_GLOBAL uchar* const b0 = base0 + offset0;
  WZ_GLOBAL uchar* const b1 = base1 + offset1;
  WZ_GLOBAL uchar* const b2 = base2 + offset2;
  const int i1 = (int)wz_group();
  const int i2 = (int)wz_thread();
  scratch += ((long)wz_group() * 1 + (long)wz_thread()) * 64;
  float4 v2 = ((float4)(0.0f));
  v2 = ((float4)(0.0f));
  float4 v4 = ((float4)(0.0f));
  v4 = ((float4)(0.0f));
  for (int i3 = 0; i3 < 3; ++i3) {
    float v7 = *((WZ_GLOBAL float*)b1 + (i3 * 4) + 0);
    float4 v9 = *(WZ_GLOBAL float4*)((WZ_GLOBAL float*)b2 + (i3 * 64) + 0);
    float4 v10 = v2;
    float4 v11 = fma(v9, ((float4)(v7)), v10);
    v2 = v11;
    float v13_0 = *((WZ_GLOBAL float*)b2 + (i3 * 64) + 4);
    float v13_1 = *((WZ_GLOBAL float*)b2 + (i3 * 64) + 5);
    float v13_2 = 0.0f;
    float v13_3 = 0.0f;
    float4 v14 = v4;
    float4 v15 = fma(((float4)(v13_0, v13_1, v13_2, v13_3)), ((float4)(v7)), v14);
    v4 = v15;
    float v17 = *((WZ_GLOBAL float*)b1 + (i3 * 4) + 1);
    float4 v19 = *(WZ_GLOBAL float4*)((WZ_GLOBAL float*)b2 + (i3 * 64) + 16);
    float4 v20 = v2;
    float4 v21 = fma(v19, ((float4)(v17)), v20);
    v2 = v21;
    float v23_0 = *((WZ_GLOBAL float*)b2 + (i3 * 64) + 20);
    float v23_1 = *((WZ_GLOBAL float*)b2 + (i3 * 64) + 21);
    float v23_2 = 0.0f;
    float v23_3 = 0.0f;
    float4 v24 = v4;
    float4 v25 = fma(((float4)(v23_0, v23_1, v23_2, v23_3)), ((float4)(v17)), v24);
    v4 = v25;
    float v27 = *((WZ_GLOBAL float*)b1 + (i3 * 4) + 2);
    float4 v29 = *(WZ_GLOBAL float4*)((WZ_GLOBAL float*)b2 + (i3 * 64) + 32);
    float4 v30 = v2;
    float4 v31 = fma(v29, ((float4)(v27)), v30);
    v2 = v31;
    float v33_0 = *((WZ_GLOBAL float*)b2 + (i3 * 64) + 36);
    float v33_1 = *((WZ_GLOBAL float*)b2 + (i3 * 64) + 37);
    float v33_2 = 0.0f;
    float v33_3 = 0.0f;
    float4 v34 = v4;
    float4 v35 = fma(((float4)(v33_0, v33_1, v33_2, v33_3)), ((float4)(v27)), v34);
    v4 = v35;
    float v37 = *((WZ_GLOBAL float*)b1 + (i3 * 4) + 3);
    float4 v39 = *(WZ_GLOBAL float4*)((WZ_GLOBAL float*)b2 + (i3 * 64) + 48);
    float4 v40 = v2;
    float4 v41 = fma(v39, ((float4)(v37)), v40);
    v2 = v41;
    float v43_0 = *((WZ_GLOBAL float*)b2 + (i3 * 64) + 52);
    float v43_1 = *((WZ_GLOBAL float*)b2 + (i3 * 64) + 53);
    float v43_2 = 0.0f;
    float v43_3 = 0.0f;
    float4 v44 = v4;
    float4 v45 = fma(((float4)(v43_0, v43_1, v43_2, v43_3)), ((float4)(v37)), v44);
    v4 = v45;
  }
  float4 v48 = v2;
  *(WZ_GLOBAL float4*)((WZ_GLOBAL float*)b0 + 0 + 0) = v48;
  float4 v50 = v4;
  *((WZ_GLOBAL float*)b0 + 0 + 4) = v50.s0;
  *((WZ_GLOBAL float*)b0 + 0 + 5) = v50.s1;
}
