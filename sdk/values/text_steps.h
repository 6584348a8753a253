/* The fast path of converting text, once for each instruction set.
 *
 * A step looks at a block of code units, of which `left` belong to the text. It
 * converts them up to the first that it cannot, moves `*out` past what they
 * became, and returns their number. `json` asks for JSON's escapes. */
#ifndef SDK_VALUES_TEXT_STEPS_H
#define SDK_VALUES_TEXT_STEPS_H

#include <stdbool.h>
#include <stddef.h>

#include "values/charset.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

typedef size_t (*text_step_t)(const tr_charset_t* charset, charset_kind_t kind,
                              bool json, const uint8_t* in, size_t left,
                              char** out);

enum { NARROW_BLOCK = 16, WIDE_BLOCK = 32 };

/* What follows the backslash, for the characters that JSON has a letter for. */
static const char short_escapes[0x80] = {
    ['"'] = '"',  ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f',
    ['\n'] = 'n', ['\r'] = 'r',  ['\t'] = 't'};

static inline size_t unit_width(charset_kind_t kind) {
  return kind == CHARSET_UTF16LE ? 2 : 1;
}

static inline uint32_t unit_at(const uint8_t* in, size_t width) {
  return width == 1 ? in[0] : in[0] | in[1] << 8;
}

/* Converts nothing. The other steps assume that a charset extends ASCII. */
static inline size_t step_none(const tr_charset_t* charset, charset_kind_t kind,
                               bool json, const uint8_t* in, size_t left,
                               char** out) {
  return 0;
}

/* Copies the ASCII characters that stand for themselves in JSON. */
static inline size_t step_portably(const tr_charset_t* charset,
                                   charset_kind_t kind, bool json,
                                   const uint8_t* in, size_t left, char** out) {
  size_t count = 0;

  for (; count < left && count < NARROW_BLOCK; count++) {
    uint32_t c = unit_at(in + count * unit_width(kind), unit_width(kind));

    if (c < ' ' || c >= 0x80 || short_escapes[c]) {
      break;
    }
    *(*out)++ = (char)c;
  }
  return count;
}

#ifdef __x86_64__

/* The same. */
static inline size_t step_sse2(const tr_charset_t* charset, charset_kind_t kind,
                               bool json, const uint8_t* in, size_t left,
                               char** out) {
  __m128i block = _mm_loadu_si128((const __m128i*)in);

  if (kind == CHARSET_UTF16LE) {
    /* Packing saturates, so no wide character turns into a plain one. */
    block = _mm_packus_epi16(block, _mm_loadu_si128((const __m128i*)in + 1));
  }
  _mm_storeu_si128((__m128i*)*out, block);

  /* Flipping a bit swaps the quote with the space, so that one signed
   * comparison rules out quotes, controls and all past ASCII. */
  unsigned plain = _mm_movemask_epi8(_mm_andnot_si128(
      _mm_cmpeq_epi8(block, _mm_set1_epi8('\\')),
      _mm_cmpgt_epi8(_mm_xor_si128(block, _mm_set1_epi8('"' ^ ' ')),
                     _mm_set1_epi8(' '))));
  if (plain == 0xFFFF && left >= NARROW_BLOCK) {
    *out += NARROW_BLOCK;
    return NARROW_BLOCK;
  }

  size_t count = (unsigned)__builtin_ctz(~plain);
  count = count < left ? count : left;
  *out += count;
  return count;
}

#define WITH_AVX512 \
  __attribute__((target("avx512bw,avx512vbmi,avx512vbmi2,bmi,bmi2,popcnt")))

/* Every processor with VBMI2 has the rest. */
static inline bool has_avx512(void) {
  return __builtin_cpu_supports("avx512vbmi2");
}

WITH_AVX512 static inline __m512i splat(uint16_t value) {
  return _mm512_set1_epi16((short)value);
}

/* A block's characters, one in each lane of 16 bits. Where a character takes
 * several units, its first has 0x800 or more. */
WITH_AVX512 static inline __m512i characters(const tr_charset_t* charset,
                                             charset_kind_t kind,
                                             const uint8_t* in) {
  if (kind == CHARSET_UTF16LE) {
    return _mm512_loadu_si512(in);
  }

  /* The sign fills the high byte of all past ASCII. */
  __m256i bytes = _mm256_loadu_si256((const __m256i*)in);
  __m512i c = _mm512_cvtepi8_epi16(bytes);
  __mmask32 high = _mm256_movemask_epi8(bytes);
  if (kind == CHARSET_UTF8 || !high) {
    return c;
  }

  const uint16_t* table = charset->singles;
  __m512i from_80 = _mm512_permutex2var_epi16(
      _mm512_loadu_si512(table + 0x80), c, _mm512_loadu_si512(table + 0xA0));
  __m512i from_c0 = _mm512_permutex2var_epi16(
      _mm512_loadu_si512(table + 0xC0), c, _mm512_loadu_si512(table + 0xE0));
  return _mm512_mask_mov_epi16(
      c, high,
      _mm512_mask_mov_epi16(from_80, _mm512_test_epi16_mask(c, splat(0x40)),
                            from_c0));
}

/* Takes every character that becomes one byte or two: each is encoded in its
 * lane, and the unused bytes are then removed. */
WITH_AVX512 static inline size_t step_avx512(const tr_charset_t* charset,
                                             charset_kind_t kind, bool json,
                                             const uint8_t* in, size_t left,
                                             char** out) {
  __m512i c = characters(charset, kind, in);
  __m512i raised = _mm512_slli_epi16(c, 8);
  __m512i letter =
      _mm512_permutex2var_epi8(_mm512_loadu_si512(short_escapes), raised,
                               _mm512_loadu_si512(short_escapes + 64));
  __m512i utf8 = _mm512_or_si512(
      _mm512_and_si512(_mm512_or_si512(_mm512_srli_epi16(c, 6), raised),
                       splat(0x3F1F)),
      splat(0x80C0));
  __mmask32 escaped = json ? _mm512_test_epi16_mask(letter, letter) : 0;
  __mmask32 wide = _mm512_cmpge_epu16_mask(c, splat(0x80));
  __mmask32 other =
      (_mm512_cmplt_epu16_mask(c, splat(json ? ' ' : 1)) & ~escaped) |
      _mm512_cmpge_epu16_mask(c, splat(0x800));
  __m512i encoded = _mm512_mask_mov_epi16(
      _mm512_mask_add_epi16(c, escaped, letter, splat('\\')), wide, utf8);
  uint64_t used = _mm512_test_epi8_mask(encoded, encoded);

  _mm512_storeu_si512(*out, _mm512_maskz_compress_epi8(used, encoded));
  if (!other && left >= WIDE_BLOCK) {
    *out += _mm_popcnt_u64(used);
    return WIDE_BLOCK;
  }

  size_t count = _tzcnt_u32(other);
  count = count < left ? count : left;
  *out += _mm_popcnt_u64(_bzhi_u64(used, 2 * count));
  return count;
}

#endif

#endif
