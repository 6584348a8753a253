#include "batch_encoder.h"

#include <tailrace/arrow/writer.h>
#include <tailrace/sdk/encoder.h>
#include <tailrace/sdk/text.h>

enum { ROW_GROUP_BYTES = 4 << 20 };

struct batch_encoder_s {
  const tr_stream_t* source;
  tr_format_t format;
  tr_stream_t stream; /* With the file's columns. */
  tr_value_t* row;
  tr_buffer_t texts; /* Of the row's values that have become text. */
  tr_encoder_t* json;
  tr_arrow_writer_t* arrow;
};

/* A loader makes its table from the SCHEMA, and changes come as RECORDs. So a
 * typed column must hold what a RECORD would, and is text where no type does.
 */
static tr_type_t type_in_file(const loader_t* loader, const tr_format_t* format,
                              const tr_column_t* column) {
  const bool has_seventh_digit =
      column->scale > TR_ARROW_FRACTION_DIGITS &&
      format->fraction_digits > TR_ARROW_FRACTION_DIGITS;

  switch (column->type) {
    case TR_DECIMAL:
      return format->use_singer_decimal ? TR_TEXT : TR_DECIMAL;
    case TR_FLOAT32:
    case TR_FLOAT64:
      return format->use_singer_decimal || loader->rounds_typed_floats
                 ? TR_TEXT
                 : TR_FLOAT64;
    case TR_DATE:
      return loader->needs_times_as_text ? TR_TEXT
             : format->use_date_datatype ? TR_DATE
                                         : TR_TIMESTAMP;
    case TR_TIME:
    case TR_TIMESTAMP:
      return loader->needs_times_as_text || has_seventh_digit ? TR_TEXT
                                                              : column->type;
    case TR_TIMESTAMPTZ:
      return loader->needs_times_as_text || has_seventh_digit ||
                     format->keep_offsets
                 ? TR_TEXT
                 : TR_TIMESTAMP;
    case TR_BINARY:
      return TR_TEXT;
    default:
      return column->type;
  }
}

batch_encoder_t* batch_encoder_new(const batch_config_t* config,
                                   const loader_t* loader,
                                   const tr_format_t* format,
                                   const tr_stream_t* stream, int64_t version) {
  const size_t count = stream->column_count;
  batch_encoder_t* encoder = calloc(1, sizeof(*encoder));

  if (!encoder) {
    return NULL;
  }
  encoder->source = stream;
  encoder->format = loader_batch_format(loader, format);
  encoder->stream = *stream;
  encoder->stream.column_count = count + 1;
  encoder->stream.columns = calloc(count + 1, sizeof(tr_column_t));
  encoder->row = calloc(count + 1, sizeof(tr_value_t));

  tr_column_t* columns = encoder->stream.columns;
  if (!columns || !encoder->row) {
    batch_encoder_free(encoder);
    return NULL;
  }
  memcpy(columns, stream->columns, count * sizeof(*columns));
  columns[count] = (tr_column_t){.name = VERSION_COLUMN, .type = TR_INTEGER};
  encoder->row[count] =
      (tr_value_t){.integer = version, .presence = TR_PRESENT};

  if (config->format == BATCH_JSONL) {
    encoder->json = tr_encoder_new(&encoder->format, &encoder->stream);
  } else {
    for (size_t i = 0; i < count; i++) {
      columns[i].encoding =
          columns[i].type == TR_TEXT ? columns[i].encoding : NULL;
      columns[i].type = type_in_file(loader, &encoder->format, &columns[i]);
    }
    encoder->arrow = tr_arrow_writer_new(&(tr_arrow_options_t){
        config->format == BATCH_ARROW ? TR_ARROW_IPC : TR_ARROW_PARQUET,
        config->compression, &encoder->format, &encoder->stream});
  }
  if (!encoder->json && !encoder->arrow) {
    batch_encoder_free(encoder);
    return NULL;
  }
  return encoder;
}

void batch_encoder_free(batch_encoder_t* encoder) {
  if (!encoder) {
    return;
  }
  tr_encoder_free(encoder->json);
  if (encoder->arrow) {
    tr_arrow_writer_free(encoder->arrow);
  }
  tr_buffer_free(&encoder->texts);
  free(encoder->stream.columns);
  free(encoder->row);
  free(encoder);
}

static bool becomes_text(const batch_encoder_t* encoder, size_t i) {
  return encoder->stream.columns[i].type == TR_TEXT &&
         encoder->source->columns[i].type != TR_TEXT &&
         encoder->row[i].presence == TR_PRESENT;
}

/* Gives the values of `row` the types of the file's columns. */
static int convert_row(batch_encoder_t* encoder, tr_error_t* error) {
  const tr_stream_t* source = encoder->source;
  tr_buffer_t* texts = &encoder->texts;

  texts->size = 0;
  for (size_t i = 0; i < source->column_count; i++) {
    const tr_column_t* column = &source->columns[i];
    tr_value_t* value = &encoder->row[i];
    const size_t start = texts->size;

    if (becomes_text(encoder, i)) {
      tr_format_value(&encoder->format, column, value, texts);
      value->bytes.size = texts->size - start;
    } else if (column->type == TR_FLOAT32 && value->presence == TR_PRESENT) {
      /* A RECORD has 0.1, where the float itself widens to 0.10000000149. */
      tr_format_value(&encoder->format, column, value, texts);
      value->real =
          tr_buffer_text(texts) ? strtod(texts->data + start, NULL) : 0;
      texts->size = start;
    }
  }

  if (!tr_buffer_reserve(texts, TR_TEXT_PADDING)) {
    return tr_out_of_memory(error);
  }

  /* Pointers are set last, since the buffer moves as it grows. */
  const uint8_t* text = (const uint8_t*)texts->data;
  for (size_t i = 0; i < source->column_count; i++) {
    if (becomes_text(encoder, i)) {
      encoder->row[i].bytes.data = text;
      text += encoder->row[i].bytes.size;
    }
  }
  return 0;
}

int batch_encoder_add(batch_encoder_t* encoder, const tr_value_t* row,
                      bool padded, tr_buffer_t* out, tr_error_t* error) {
  memcpy(encoder->row, row, encoder->source->column_count * sizeof(*row));
  if (encoder->json) {
    if (tr_encode_row(encoder->json, encoder->row, out, error) != 0) {
      return -1;
    }
    tr_buffer_puts(out, "\n");
    return 0;
  }
  if (convert_row(encoder, error) != 0 ||
      tr_arrow_writer_add(encoder->arrow,
                          &(tr_arrow_rows_t){1, encoder->row, padded},
                          error) != 0) {
    return -1;
  }
  return tr_arrow_writer_buffered(encoder->arrow) >= ROW_GROUP_BYTES
             ? tr_arrow_writer_flush(encoder->arrow, out, error)
             : 0;
}

int batch_encoder_finish(batch_encoder_t* encoder, tr_buffer_t* out,
                         tr_error_t* error) {
  return encoder->arrow ? tr_arrow_writer_finish(encoder->arrow, out, error)
                        : 0;
}
