/* Text between its own charset and UTF-8. Every function appends to the
 * caller's buffer, keeps no pointer, and may be called from any thread. */
#ifndef TAILRACE_SDK_TEXT_H
#define TAILRACE_SDK_TEXT_H

#include <stdint.h>

#include <tailrace/buffer.h>
#include <tailrace/sdk/charset.h>

enum {
  TR_TEXT_JSON = 1 << 0, /* Escape it as the inside of a JSON string. */
  TR_TEXT_DROP_NUL = 1 << 1,
  /* Where a code page has several codes for one character, count all but the
   * usual one as invalid, so that different texts never give one result. */
  TR_TEXT_KEY = 1 << 2
};

/* So many bytes after each text of a tr_batch_t must be readable, for the
 * vector instructions of tr_encode_batch(). */
enum { TR_TEXT_PADDING = 64 };

/* Appends text as UTF-8. Returns false if some bytes were invalid: each such
 * sequence has then become U+FFFD. A sink wants tr_format_checked() instead. */
bool tr_text_append(const tr_charset_t* charset, const uint8_t* bytes,
                    size_t size, unsigned flags, tr_buffer_t* out);

/* The reverse: appends UTF-8 text in `charset`. Returns false, having appended
 * nothing, if it is invalid or the charset lacks one of its characters. */
bool tr_text_encode(const tr_charset_t* charset, const char* text, size_t size,
                    tr_buffer_t* out);

/* Appends untrusted text as one line of valid UTF-8, without the control
 * characters that a terminal would obey. */
void tr_text_append_line(const char* text, tr_buffer_t* out);

/* Appends a C string as a JSON string, quotes included. */
void tr_text_append_quoted(const char* text, tr_buffer_t* out);

#endif
