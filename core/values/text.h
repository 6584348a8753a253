/* Text in any charset to UTF-8, plain or as the inside of a JSON string. */
#ifndef CORE_VALUES_TEXT_H
#define CORE_VALUES_TEXT_H

#include <tailrace/buffer.h>

#include "values/charset.h"

enum {
  TEXT_JSON = 1 << 0,
  TEXT_DROP_NUL = 1 << 1,
  /* For tests: the same bytes, slower. */
  TEXT_PORTABLE = 1 << 2, /* No vector instructions. */
  TEXT_NO_AVX512 = 1 << 3
};

enum {
  TEXT_PADDING = 64, /* The most bytes that one vector step reads or writes. */
  TEXT_GROWTH = 6    /* At worst, a byte becomes \u0001. */
};

typedef struct text_converter_s text_converter_t;

/* Converts the characters that begin in the first `size` bytes at `*in`, of a
 * text that goes on to `end`, and moves `*in` past them. Returns the end of
 * what it wrote. It reads TEXT_PADDING bytes past `size`, and `out` needs room
 * for as many and TEXT_GROWTH times `size`. */
typedef char* (*text_convert_cb)(char* out, const uint8_t** in, size_t size,
                                 const uint8_t* end, text_converter_t* self);

struct text_converter_s {
  text_convert_cb convert;
  const charset_t* charset;
  unsigned flags;
  bool replaced; /* Set once some bytes were no character, and became U+FFFD. */
};

text_converter_t text_converter(const charset_t* charset, unsigned flags);

/* For text of any size, with no padding. */
void text_convert(text_converter_t* converter, const uint8_t* bytes,
                  size_t size, tr_buffer_t* out);

/* The same for one text. Returns false if any of it was replaced. */
bool text_append(const charset_t* charset, const uint8_t* bytes, size_t size,
                 unsigned flags, tr_buffer_t* out);

/* Appends other people's text as one line of valid UTF-8 that cannot steer a
 * terminal. */
void text_append_line(const char* text, tr_buffer_t* out);

/* Appends a C string as a JSON string, quotes included. */
void text_append_quoted(const char* text, tr_buffer_t* out);

#endif
