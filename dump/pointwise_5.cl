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

WZ_KERNEL(3) WOOTZ_KERNEL(
    WZ_GLOBAL uchar* base0, long offset0,
    WZ_GLOBAL uchar* base1, long offset1,
    WZ_GLOBAL uchar* scratch, WZ_GLOBAL long* status, int first_fault) {
  WZ_GLOBAL uchar* const b0 = base0 + offset0;
  WZ_GLOBAL uchar* const b1 = base1 + offset1;
  const int i1 = (int)wz_group();
  const int i2 = (int)wz_thread();
  long v0 = (i2);
  const int i3 = (int)v0;
  long v2 = (i3);
  const int i4 = (int)v2;
  float v4 = *((WZ_GLOBAL float*)b1 + (i4) + 0);
  *((WZ_GLOBAL float*)b0 + (i4) + 0) = v4;
}
