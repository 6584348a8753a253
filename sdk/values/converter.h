/* Text to UTF-8, with the choice of code made once for many values. */
#ifndef SDK_VALUES_CONVERTER_H
#define SDK_VALUES_CONVERTER_H

#include <tailrace/sdk/text.h>

/* More flags, for tests: the same bytes, slower. */
enum {
  TEXT_PORTABLE = 1 << 8, /* No vector instructions. */
  TEXT_NO_AVX512 = 1 << 9
};

enum { TEXT_GROWTH = 6 }; /* At worst, a byte becomes \u0001. */

typedef struct converter_s converter_t;

/* Converts the characters that begin in the first `size` bytes at `*in`, of a
 * text that goes on to `end`, and moves `*in` past them. Returns the end of
 * what it wrote. It reads TR_TEXT_PADDING bytes past `size`, and `out` needs
 * room for as many and TEXT_GROWTH times `size`. */
typedef char* (*convert_cb)(char* out, const uint8_t** in, size_t size,
                            const uint8_t* end, converter_t* self);

struct converter_s {
  convert_cb convert;
  const tr_charset_t* charset;
  unsigned flags;
  bool replaced; /* Set once invalid bytes have become U+FFFD. */
};

converter_t tr_converter(const tr_charset_t* charset, unsigned flags);

/* For text of any size. If `padded`, TR_TEXT_PADDING bytes after it may be
 * read, which saves a copy. */
void tr_converter_append(converter_t* converter, const uint8_t* bytes,
                         size_t size, bool padded, tr_buffer_t* out);

#endif
