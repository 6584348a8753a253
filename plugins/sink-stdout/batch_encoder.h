/* The contents of one BATCH file. Each row gains _sdc_table_version, which a
 * loader adds to a RECORD by itself: without it, ACTIVATE_VERSION would delete
 * the rows that the load has just brought. */
#ifndef SINK_STDOUT_BATCH_ENCODER_H
#define SINK_STDOUT_BATCH_ENCODER_H

#include "batch_config.h"

#define VERSION_COLUMN "_sdc_table_version"

typedef struct batch_encoder_s batch_encoder_t;

/* `format` is that of the RECORDs. The stream must outlive the encoder. NULL if
 * out of memory. */
batch_encoder_t* batch_encoder_new(const batch_config_t* config,
                                   const loader_t* loader,
                                   const tr_format_t* format,
                                   const tr_stream_t* stream, int64_t version);
/* NULL is allowed. */
void batch_encoder_free(batch_encoder_t* encoder);

/* Both append the file's next bytes, if there are any yet. After an error that
 * names the stream, the earlier rows can still be finished. `padded` is as in
 * tr_batch_t. */
int batch_encoder_add(batch_encoder_t* encoder, const tr_value_t* row,
                      bool padded, tr_buffer_t* out, tr_error_t* error);
int batch_encoder_finish(batch_encoder_t* encoder, tr_buffer_t* out,
                         tr_error_t* error);

#endif
