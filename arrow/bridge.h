/* What the C library asks of the module that links Arrow. The module is loaded
 * on first use, so that no plugin depends on Arrow's libraries. */
#ifndef ARROW_BRIDGE_H
#define ARROW_BRIDGE_H

#include <tailrace/error.h>
#include <tailrace/row.h>

/* One column of a batch, in Arrow's layout. The memory is borrowed. */
typedef struct {
  const char* name;
  tr_type_t type; /* Never TR_UUID. */
  int precision;  /* As in tr_column_t. */
  int scale;      /* Of a time, that of its unit: 3, 6 or 9. */
  int64_t first;  /* The index of the batch's first row in these buffers. */
  const uint8_t* validity; /* A bit for each row, or NULL if none is NULL. */
  const void* values;      /* Offsets into `bytes`, for text and binary. */
  const uint8_t* bytes;
} vector_t;

typedef struct {
  const vector_t* columns;
  size_t column_count;
  int64_t row_count;
} vectors_t;

/* The bits of each entry of `values`. */
static inline int vector_bits(const vector_t* vector) {
  switch (vector->type) {
    case TR_BOOLEAN:
      return 1;
    case TR_INTEGER:
      return vector->precision;
    case TR_DECIMAL:
      return 128;
    case TR_FLOAT32:
    case TR_DATE:
    case TR_TEXT:
    case TR_BINARY:
      return 32;
    default:
      return 64;
  }
}

typedef struct file_s file_t;

typedef int (*vectors_cb)(void* data, const vectors_t* batch,
                          tr_error_t* error);

/* Takes a file's next bytes. Returns false if out of memory. */
typedef bool (*append_cb)(void* data, const void* bytes, size_t size);

typedef struct {
  bool ipc;                /* Or else Parquet. */
  const char* compression; /* As in tr_arrow_options_t. */
  append_cb append;        /* Called during write() and finish() alone. */
  void* data;
} file_options_t;

typedef struct {
  /* Begins a file if `*file` is NULL. Free that also after a failure. */
  int (*write)(file_t** file, const file_options_t* options,
               const vectors_t* batch, tr_error_t* error);
  int (*finish)(file_t* file, const file_options_t* options, tr_error_t* error);
  void (*free)(file_t* file);
  int (*read_parquet)(int fd, const char* const* names, vectors_cb take,
                      void* data, tr_error_t* error);
} bridge_t;

/* NULL after a failure. The table lasts until the process ends. */
const bridge_t* tr_arrow_bridge(tr_error_t* error);

#endif
