// IEEE half precision: storage and conversions only, so that arithmetic on it does not compile.
#pragma once

struct __half {
  unsigned short bits;
};

static inline float __half2float(__half x) {
  const unsigned code = x.bits & 0x7fff;
  float magnitude = code * 0x1p-24f;
  if (code >= 0x400) {
    const unsigned bits = (code << 13) + ((code >= 0x7c00 ? 224 : 112) << 23);
    __builtin_memcpy(&magnitude, &bits, 4);
  }
  return x.bits >> 15 ? -magnitude : magnitude;
}

static inline __half __float2half_rn(float x) {
  if (x != x) return {0x7fff};
  const float magnitude = __builtin_fabsf(x);
  unsigned code = 0x7c00;
  if (magnitude < 0x1p-14f) {
    const float rounded = magnitude + 0.5f;  // whose last bit is the subnormal step, 2**-24
    __builtin_memcpy(&code, &rounded, 4);
    code &= 0x7ff;
  } else if (magnitude < 65520.0f) {
    __builtin_memcpy(&code, &magnitude, 4);
    code = ((code + 0xfff + (code >> 13 & 1)) >> 13) - (112 << 10);
  }
  return {(unsigned short)(code | (__builtin_signbit(x) ? 0x8000 : 0))};
}
