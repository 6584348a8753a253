#include "values/converter.h"

#include "values/digits.h"
#include "values/text_steps.h"

enum {
  /* Input is taken in slices, so that room for the worst case stays small. */
  SLICE_SIZE = 8192,
  REPLACEMENT = 0xFFFD,
  NO_CHARACTER = 0x110000
};

#define ALWAYS_INLINE __attribute__((always_inline)) static inline

static inline uint32_t next_utf8(const uint8_t** in, const uint8_t* end) {
  static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
  uint32_t c = *(*in)++;

  if (c < 0x80) {
    return c;
  }
  if (c < 0xC2 || c > 0xF4) {
    return NO_CHARACTER;
  }

  int trailing = 1 + (c >= 0xE0) + (c >= 0xF0);
  c &= 0x3F >> trailing;
  for (int i = 0; i < trailing; i++) {
    if (*in == end || (**in & 0xC0) != 0x80) {
      return NO_CHARACTER;
    }
    c = c << 6 | (*(*in)++ & 0x3F);
  }
  return c < least[trailing] || (c & ~0x7FFU) == 0xD800 ? NO_CHARACTER : c;
}

static inline uint32_t next_utf16(const uint8_t** in, const uint8_t* end) {
  uint32_t c = unit_at(*in, 2);
  *in += 2;
  if ((c & 0xF800) != 0xD800) {
    return c;
  }
  if (c >= 0xDC00 || end - *in < 2 || (unit_at(*in, 2) & 0xFC00) != 0xDC00) {
    return NO_CHARACTER;
  }
  c = 0x10000 + ((c & 0x3FF) << 10 | (unit_at(*in, 2) & 0x3FF));
  *in += 2;
  return c;
}

static inline uint32_t next_in_code_page(const converter_t* self,
                                         const uint8_t** in,
                                         const uint8_t* end) {
  const tr_charset_t* charset = self->charset;
  uint8_t byte = *(*in)++;
  uint32_t c = charset->singles[byte];

  if (charset->pairs[byte] && *in < end) {
    uint8_t trail = **in;

    c = charset->pairs[byte][trail];
    /* After a stray lead byte, an ASCII character is still itself. */
    *in += c != CHARSET_INVALID || trail >= 0x80;
    if (self->flags & TR_TEXT_KEY && charset->codes[c] != (byte << 8 | trail)) {
      return NO_CHARACTER;
    }
  }
  return c == CHARSET_INVALID ? NO_CHARACTER : c;
}

static inline char* put_ascii(char* out, uint32_t c, unsigned flags) {
  if (short_escapes[c] && flags & TR_TEXT_JSON) {
    *out++ = '\\';
    *out++ = short_escapes[c];
  } else if (c == 0 && flags & TR_TEXT_DROP_NUL) {
    return out;
  } else if (c < ' ' && flags & TR_TEXT_JSON) {
    out = mempcpy(mempcpy(out, "\\u00", 4), tr_digits_hex[c], 2);
  } else {
    *out++ = (char)c;
  }
  return out;
}

static inline char* put_character(char* out, uint32_t c, unsigned flags) {
  if (c < 0x80) {
    return put_ascii(out, c, flags);
  }
  if (c < 0x800) {
    *out++ = (char)(0xC0 | c >> 6);
  } else {
    if (c < 0x10000) {
      *out++ = (char)(0xE0 | c >> 12);
    } else {
      *out++ = (char)(0xF0 | c >> 18);
      *out++ = (char)(0x80 | (c >> 12 & 0x3F));
    }
    *out++ = (char)(0x80 | (c >> 6 & 0x3F));
  }
  *out++ = (char)(0x80 | (c & 0x3F));
  return out;
}

/* The first three are constants, which gives each case its own loop. */
ALWAYS_INLINE char* convert(charset_kind_t kind, text_step_t step, size_t block,
                            char* out, const uint8_t** at, size_t size,
                            const uint8_t* end, converter_t* self) {
  const size_t width = unit_width(kind);
  const bool json = self->flags & TR_TEXT_JSON;
  const uint8_t* in = *at;
  const uint8_t* stop = in + size / width * width;

  while (in < stop) {
    size_t taken =
        step(self->charset, kind, json, in, (size_t)(stop - in) / width, &out);

    in += taken * width;
    if (taken == block || in == stop) {
      continue;
    }
    do {
      uint32_t c = kind == CHARSET_UTF8 ? next_utf8(&in, end)
                   : kind == CHARSET_UTF16LE
                       ? next_utf16(&in, end)
                       : next_in_code_page(self, &in, end);
      if (c >= NO_CHARACTER) {
        c = REPLACEMENT;
        self->replaced = true;
      }
      out = put_character(out, c, self->flags);
    } while (unit_at(in, width) >= 0x80 && in < stop);
  }
  if (size % width) { /* Half a unit ends the text. */
    out = put_character(out, REPLACEMENT, self->flags);
    self->replaced = true;
    in = end;
  }
  *at = in;
  return out;
}

#define CONVERTER(name, kind, step, block)                       \
  static char* name(char* out, const uint8_t** in, size_t size,  \
                    const uint8_t* end, converter_t* self) {     \
    return convert(kind, step, block, out, in, size, end, self); \
  }

CONVERTER(convert_by_table, CHARSET_CODE_PAGE, step_none, NARROW_BLOCK)
CONVERTER(convert_portably, self->charset->kind, step_portably, NARROW_BLOCK)

#ifdef __x86_64__
#define WIDE_CONVERTER(name, kind) \
  WITH_AVX512 CONVERTER(name, kind, step_avx512, WIDE_BLOCK)

CONVERTER(utf8_by_sse2, CHARSET_UTF8, step_sse2, NARROW_BLOCK)
CONVERTER(utf16_by_sse2, CHARSET_UTF16LE, step_sse2, NARROW_BLOCK)
CONVERTER(code_page_by_sse2, CHARSET_CODE_PAGE, step_sse2, NARROW_BLOCK)
WIDE_CONVERTER(utf8_by_avx512, CHARSET_UTF8)
WIDE_CONVERTER(utf16_by_avx512, CHARSET_UTF16LE)
WIDE_CONVERTER(code_page_by_avx512, CHARSET_CODE_PAGE)
#endif

static convert_cb choose_converter(const tr_charset_t* charset,
                                   unsigned flags) {
  if (charset->departs_from_ascii) {
    return convert_by_table;
  }
#ifdef __x86_64__
  static const convert_cb vectors[][2] = {
      [CHARSET_UTF8] = {utf8_by_sse2, utf8_by_avx512},
      [CHARSET_UTF16LE] = {utf16_by_sse2, utf16_by_avx512},
      [CHARSET_CODE_PAGE] = {code_page_by_sse2, code_page_by_avx512}};
  bool wide = !(flags & TEXT_NO_AVX512) && has_avx512();

  if (!(flags & TEXT_PORTABLE)) {
    return vectors[charset->kind][wide];
  }
#endif
  return convert_portably;
}

converter_t tr_converter(const tr_charset_t* charset, unsigned flags) {
  return (converter_t){choose_converter(charset, flags), charset, flags};
}

void tr_converter_append(converter_t* converter, const uint8_t* bytes,
                         size_t size, bool padded, tr_buffer_t* out) {
  uint8_t tail[3 * TR_TEXT_PADDING];

  while (size > 0) {
    size_t slice = size;

    if (size > SLICE_SIZE + TR_TEXT_PADDING) {
      slice = SLICE_SIZE;
    } else if (!padded && size > 2 * TR_TEXT_PADDING) {
      slice = (size - TR_TEXT_PADDING) / 2 * 2;
    } else if (!padded) {
      memset(tail + size, 0, TR_TEXT_PADDING);
      bytes = memcpy(tail, bytes, size); /* To where there is padding. */
    }

    const uint8_t* end = bytes + size;
    char* room = tr_buffer_reserve(out, slice * TEXT_GROWTH + TR_TEXT_PADDING);
    if (!room) {
      return;
    }
    out->size += converter->convert(room, &bytes, slice, end, converter) - room;
    size = end - bytes;
  }
}

bool tr_text_append(const tr_charset_t* charset, const uint8_t* bytes,
                    size_t size, unsigned flags, tr_buffer_t* out) {
  converter_t converter = tr_converter(charset, flags);

  tr_converter_append(&converter, bytes, size, false, out);
  return !converter.replaced;
}

static char* put_unit(char* out, uint32_t unit) {
  *out++ = (char)(unit & 0xFF);
  *out++ = (char)(unit >> 8);
  return out;
}

/* Returns NULL if the charset lacks the character. */
static char* put_encoded(const tr_charset_t* charset, char* out, uint32_t c) {
  if (charset->kind == CHARSET_UTF8) {
    return put_character(out, c, 0);
  }
  if (charset->kind == CHARSET_UTF16LE) {
    return c <= 0xFFFF ? put_unit(out, c)
                       : put_unit(put_unit(out, 0xD800 + ((c - 0x10000) >> 10)),
                                  0xDC00 + (c & 0x3FF));
  }

  unsigned code = c <= 0xFFFF ? charset->codes[c] : 0;
  if (code > 0xFF) {
    *out++ = (char)(code >> 8);
  }
  *out++ = (char)(code & 0xFF);
  return code || c == 0 ? out : NULL;
}

bool tr_text_encode(const tr_charset_t* charset, const char* text, size_t size,
                    tr_buffer_t* out) {
  const uint8_t* in = (const uint8_t*)text;
  char* at = tr_buffer_reserve(out, 2 * size);

  for (const uint8_t* end = size ? in + size : in; at && in < end;) {
    uint32_t c = next_utf8(&in, end);

    at = c < NO_CHARACTER ? put_encoded(charset, at, c) : NULL;
  }
  if (at) {
    out->size = at - out->data;
  }
  return at != NULL;
}

void tr_text_append_line(const char* text, tr_buffer_t* out) {
  size_t start = out->size;

  tr_text_append(tr_charset_find(NULL), (const uint8_t*)text, strlen(text), 0,
                 out);
  for (size_t i = start; i < out->size; i++) {
    unsigned char* c = (unsigned char*)out->data + i;

    if (*c < ' ' || *c == 0x7F) {
      *c = ' ';
    } else if (*c == 0xC2 && c[1] < 0xA0) {
      c[1] = 0xA0; /* A C1 control becomes a no-break space. */
    }
  }
}

void tr_text_append_quoted(const char* text, tr_buffer_t* out) {
  tr_buffer_puts(out, "\"");
  tr_text_append(tr_charset_find(NULL), (const uint8_t*)text, strlen(text),
                 TR_TEXT_JSON, out);
  tr_buffer_puts(out, "\"");
}
