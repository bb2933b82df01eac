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

WZ_KERNEL(32) WOOTZ_KERNEL(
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
  long v0 = (i2);
  const int i3 = (int)v0;
  long v2 = (i3);
  const int i4 = (int)v2;
  float v5 = 0.0f;
  v5 = as_float((uint)(0xff800000ul));
  for (long i5 = 0; i5 < ((long)s0); ++i5) {
    long v8 = (i5);
    const long i6 = (long)v8;
    long v10 = (i6);
    const long i7 = (long)v10;
    float v12 = *((WZ_GLOBAL float*)b1 + ((long)i4 + i7 * ((long)32)) + 0);
    float v13 = v5;
    bool v14 = v12 == v12;
    bool v15 = !v14;
    bool v16 = v13 < v12;
    float v17 = v16 ? v12 : v13;
    float v18 = v15 ? v12 : v17;
    v5 = v18;
  }
  float v21 = v5;
  float v23 = 0.0f;
  v23 = 0.0f;
  long v25 = ((long)((ulong)((long)s0 + ((long)255)) / (ulong)((long)256)));
  const long i8 = (long)v25;
  long v27 = ((long)((ulong)((long)s0 + ((long)-1)) / (ulong)wz_divisor_long((i8))) + ((long)1));
  const int i9 = (int)v27;
  for (long i10 = 0; i10 < (i8); ++i10) {
    long v30 = ((long)wz_min_long(((long)i9 * i10 * ((long)-1) + (long)s0), ((long)i9)));
    const int i11 = (int)v30;
    float v33 = 0.0f;
    v33 = 0.0f;
    for (int i12 = 0; i12 < (i11); ++i12) {
      long v36 = ((long)i9 * i10 + (long)i12);
      const long i13 = (long)v36;
      long v38 = (i13);
      const long i14 = (long)v38;
      float v40 = *((WZ_GLOBAL float*)b1 + ((long)i4 + i14 * ((long)32)) + 0);
      float v41 = v40 - v21;
      float v42 = v33;
      float v43 = v42 + v41;
      v33 = v43;
    }
    float v46 = v33;
    float v47 = v23;
    float v48 = v47 + v46;
    v23 = v48;
  }
  float v51 = v23;
  float v53 = 0.0f;
  v53 = as_float((uint)(0x7f800000ul));
  long v56 = ((long)0);
  v56 = ((long)0x7ffffffffffffffful);
  for (long i15 = 0; i15 < ((long)s0); ++i15) {
    long v59 = (i15);
    const long i16 = (long)v59;
    long v61 = (i16);
    const long i17 = (long)v61;
    float v63 = *((WZ_GLOBAL float*)b1 + ((long)i4 + i17 * ((long)32)) + 0);
    float v64 = v63 - v21;
    *((WZ_GLOBAL float*)b2 + ((long)i4 + i17 * ((long)32)) + 0) = v64;
    float v66 = v53;
    long v67 = v56;
    long v68 = (i17);
    bool v69 = v64 < v66;
    bool v70 = v66 == v64;
    bool v71 = v64 == v64;
    bool v72 = !v71;
    bool v73 = v66 == v66;
    bool v74 = !v73;
    bool v75 = !v74;
    bool v76 = v72 & v75;
    bool v77 = v69 | v76;
    bool v78 = v66 == v66;
    bool v79 = !v78;
    bool v80 = v64 == v64;
    bool v81 = !v80;
    bool v82 = v79 & v81;
    bool v83 = v70 | v82;
    bool v84 = v68 < v67;
    bool v85 = v83 & v84;
    bool v86 = v77 | v85;
    float v87 = v86 ? v64 : v66;
    long v88 = v86 ? v68 : v67;
    v53 = v87;
    v56 = v88;
  }
  float v92 = v53;
  long v93 = v56;
  float v94 = (float)v93;
  float v95 = v51 + v94;
  *((WZ_GLOBAL float*)b0 + (i4) + 0) = v95;
}
