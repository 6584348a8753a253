#include <tailrace/sdk/encoder.h>

#include "values/converter.h"
#include "values/format.h"

/* Most labels fit this, and a copy of fixed size needs no call. */
enum { SHORT_LABEL = 32 };

/* All that is decided once for a column. */
typedef struct {
  char short_label[SHORT_LABEL];
  size_t label_size;  /* Of `,"name":` and any opening quote. */
  size_t label_start; /* In the encoder's labels. */
  scalar_t scalar;
  converter_t text; /* Zeroed, for any other type. */
  bool may_replace;
} field_t;

struct tr_encoder_s {
  const tr_stream_t* stream;
  tr_buffer_t labels;
  size_t row_room; /* For all of a row but its text and binary values. */
  field_t* end;
  field_t fields[];
};

tr_encoder_t* tr_encoder_new(const tr_format_t* format,
                             const tr_stream_t* stream) {
  tr_encoder_t* encoder =
      calloc(1, sizeof(*encoder) + stream->column_count * sizeof(field_t));
  if (!encoder) {
    return NULL;
  }

  tr_buffer_t* labels = &encoder->labels;
  format = format ? format : &tr_format_exact;
  for (size_t i = 0; i < stream->column_count; i++) {
    const tr_column_t* column = &stream->columns[i];
    field_t* field = &encoder->fields[i];

    field->label_start = labels->size;
    tr_buffer_puts(labels, ",");
    tr_text_append_quoted(column->name, labels);
    field->scalar = tr_format_scalar(format, column);
    tr_buffer_puts(labels, field->scalar.quoted ? ":\"" : ":");
    field->label_size = labels->size - field->label_start;
    if (column->type == TR_TEXT) {
      const tr_charset_t* charset = tr_charset_find(column->encoding);
      unsigned flags = TR_TEXT_JSON | tr_format_text_flags(format, column);

      field->may_replace = may_replace(format, column);
      labels->failed |= !charset;
      field->text = charset ? tr_converter(charset, flags) : field->text;
    }
    if (!labels->failed && field->label_size <= SHORT_LABEL) {
      memcpy(field->short_label, labels->data + field->label_start,
             field->label_size);
    }
  }
  encoder->stream = stream;
  encoder->end = encoder->fields + stream->column_count;
  encoder->row_room = labels->size + SHORT_LABEL + TR_TEXT_PADDING +
                      stream->column_count * (SCALAR_SIZE + 2);
  if (labels->failed) {
    tr_encoder_free(encoder);
    return NULL;
  }
  return encoder;
}

void tr_encoder_free(tr_encoder_t* encoder) {
  if (encoder) {
    tr_buffer_free(&encoder->labels);
    free(encoder);
  }
}

/* Writes at `at`, where `out` has `room`. Returns the end, where it has as much
 * again, or NULL if out of memory. */
static char* write_bytes(field_t* field, const tr_value_t* value, char* at,
                         size_t room, tr_buffer_t* out) {
  out->size = at - out->data;
  if (field->text.convert) {
    tr_converter_append(&field->text, value->bytes.data, value->bytes.size,
                        false, out);
  } else {
    tr_format_hex(value->bytes.data, value->bytes.size, out);
  }
  return tr_buffer_reserve(out, room);
}

/* Sets the error for a field that could not be written. Returns NULL. */
__attribute__((cold)) static char* fail_row(tr_encoder_t* encoder,
                                            field_t* field, tr_buffer_t* out,
                                            tr_error_t* error) {
  const tr_stream_t* stream = encoder->stream;

  field->text.replaced = false;
  if (out->failed) {
    tr_out_of_memory(error);
  } else {
    tr_format_refuse(stream, &stream->columns[field - encoder->fields], error);
  }
  return NULL;
}

/* As write_bytes(), but NULL comes with an error. A `padded` text that fits is
 * converted in place, with no call to reserve room. */
static inline char* write_row(tr_encoder_t* encoder, const tr_value_t* value,
                              bool padded, char* at, size_t room,
                              tr_buffer_t* out, tr_error_t* error) {
  const size_t start = at - out->data;

  for (field_t *field = encoder->fields, *end = encoder->end; field < end;
       field++, value++) {
    char* label = at;

    memcpy(label, field->short_label, SHORT_LABEL);
    if (__builtin_expect(field->label_size > SHORT_LABEL, 0)) {
      memcpy(label, encoder->labels.data + field->label_start,
             field->label_size);
    }
    at += field->label_size;
    if (value->presence != TR_PRESENT) {
      at = value->presence == TR_NULL
               ? mempcpy(at - field->scalar.quoted, "null", 4)
               : label;
      continue;
    }

    if (field->scalar.write) {
      at = field->scalar.write(at, value, field->scalar.scale);
    } else {
      const uint8_t* in = value->bytes.data;
      size_t size = value->bytes.size;

      at = padded && field->text.convert &&
                   size * TEXT_GROWTH + room <
                       (size_t)(out->data + out->capacity - at)
               ? field->text.convert(at, &in, size, in + size, &field->text)
               : write_bytes(field, value, at, room, out);
      if (field->text.replaced && !field->may_replace) {
        return fail_row(encoder, field, out, error);
      }
    }
    if (!at) {
      return fail_row(encoder, field, out, error);
    }
    *at = '"';
    at += field->scalar.quoted;
  }
  /* The brace takes the place of the first comma, if there is one. */
  at += at == out->data + start;
  out->data[start] = '{';
  *at = '}';
  return at + 1;
}

int tr_encode_row(tr_encoder_t* encoder, const tr_value_t* row,
                  tr_buffer_t* out, tr_error_t* error) {
  const size_t start = out->size;
  char* at = tr_buffer_reserve(out, encoder->row_room);

  if (!at) {
    return tr_out_of_memory(error);
  }
  at = write_row(encoder, row, false, at, encoder->row_room, out, error);
  out->size = at ? (size_t)(at - out->data) : start;
  return at ? 0 : -1;
}

int tr_encode_batch(tr_encoder_t* encoder, const tr_batch_t* batch, size_t* row,
                    const tr_frame_t* frame, size_t enough, tr_buffer_t* out,
                    tr_error_t* error) {
  const size_t head_size = strlen(frame->head);
  const size_t tail_size = strlen(frame->tail);
  const size_t room = head_size + encoder->row_room + tail_size;

  while (*row < batch->row_count) {
    const size_t start = out->size;
    char* at = tr_buffer_reserve(out, room);

    if (!at) {
      return tr_out_of_memory(error);
    }
    at = write_row(encoder, tr_batch_row(batch, *row), batch->padded,
                   mempcpy(at, frame->head, head_size), room, out, error);
    if (!at) {
      out->size = start;
      return -1;
    }
    out->size = (char*)mempcpy(at, frame->tail, tail_size) - out->data;
    ++*row;
    if (out->size >= enough) {
      break;
    }
  }
  return 0;
}
