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

WZ_KERNEL(4) WOOTZ_KERNEL(
    WZ_GLOBAL uchar* base0, long offset0,
    WZ_GLOBAL uchar* base1, long offset1,
    WZ_GLOBAL uchar* base2, long offset2,
    long s0,
    WZ_GLOBAL uchar* scratch, WZ_GLOBAL long* status, int first_fault) {
  WZ_GLOBAL uchar* const b0 = base0 + offset0;
  WZ_GLOBAL uchar* const b1 = base1 + offset1;
  WZ_GLOBAL uchar* const b2 = base2 + offset2;
  const int i1 = (int)wz_group();
  const int i2 = (int)wz_thread();
  WZ_GROUP_MEMORY(group_memory, 64);
  float v1 = 0.0f;
  v1 = as_float((uint)(0xff800000ul));
  for (long i3 = 0; i3 < ((long)((ulong)((long)s0 + ((long)3)) / (ulong)((long)4))); ++i3) {
    bool v4 = ((int)(((long)i2 * ((long)-1) + i3 * ((long)-4) + (long)s0 + ((long)-1)) >= 0));
    if (v4) {
      long v6 = ((long)i2 + i3 * ((long)4));
      const long i4 = (long)v6;
      long v8 = (i4);
      const long i5 = (long)v8;
      float v10 = *((WZ_GLOBAL float*)b1 + (i5) + 0);
      float v11 = v1;
      bool v12 = v10 == v10;
      bool v13 = !v12;
      bool v14 = v11 < v10;
      float v15 = v14 ? v10 : v11;
      float v16 = v13 ? v10 : v15;
      v1 = v16;
    }
  }
  float v20 = v1;
  *((WZ_GROUP float*)group_memory + (i2) + 0) = v20;
  wz_barrier();
  float v23 = *((WZ_GROUP float*)group_memory + 0 + 0);
  float v24 = *((WZ_GROUP float*)group_memory + 0 + 1);
  bool v25 = v24 == v24;
  bool v26 = !v25;
  bool v27 = v23 < v24;
  float v28 = v27 ? v24 : v23;
  float v29 = v26 ? v24 : v28;
  float v30 = *((WZ_GROUP float*)group_memory + 0 + 2);
  bool v31 = v30 == v30;
  bool v32 = !v31;
  bool v33 = v29 < v30;
  float v34 = v33 ? v30 : v29;
  float v35 = v32 ? v30 : v34;
  float v36 = *((WZ_GROUP float*)group_memory + 0 + 3);
  bool v37 = v36 == v36;
  bool v38 = !v37;
  bool v39 = v35 < v36;
  float v40 = v39 ? v36 : v35;
  float v41 = v38 ? v36 : v40;
  float v43 = 0.0f;
  v43 = 0.0f;
  bool v45 = ((int)((i2 * ((int)-1)) >= 0));
  if (v45) {
    float v47 = v43;
    float v48 = v47 + v41;
    v43 = v48;
  }
  float v51 = v43;
  *((WZ_GROUP float*)group_memory + (i2) + 8) = v51;
  wz_barrier();
  float v54 = *((WZ_GROUP float*)group_memory + 0 + 8);
  float v55 = *((WZ_GROUP float*)group_memory + 0 + 9);
  float v56 = v54 + v55;
  float v57 = *((WZ_GROUP float*)group_memory + 0 + 10);
  float v58 = v56 + v57;
  float v59 = *((WZ_GROUP float*)group_memory + 0 + 11);
  float v60 = v58 + v59;
  bool v61 = ((int)((i2) == 0));
  if (v61) {
  }
  bool v64 = ((int)((i2 * ((int)-1)) >= 0));
  if (v64) {
    *((WZ_GLOBAL float*)b2 + 0 + 0) = v41;
    *((WZ_GLOBAL float*)b0 + 0 + 0) = v60;
  }
}
