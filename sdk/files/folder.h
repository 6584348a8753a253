/* One stream's folder, and its entry in _state.json. */
#ifndef SDK_FILES_FOLDER_H
#define SDK_FILES_FOLDER_H

#include <tailrace/sdk/format.h>
#include "names.h"
#include "store.h"

#define DESCRIPTION "_stream.json"

/* What the folders of one sink share. */
typedef struct {
  tr_file_sink_options_t options;
  tr_format_t format;
  store_t store;
} output_t;

/* It owns its JSON. */
typedef struct {
  const tr_stream_t* stream;
  output_t* output;
  void* writer; /* The format's. */

  /* What the state keeps. */
  name_t name;
  json_int_t file_count;
  json_int_t row_count;
  json_int_t version;        /* The newest; 0 if there is none yet. */
  json_int_t loaded_version; /* The newest whose load is complete, or 0. */
  json_int_t utc_version;    /* The newest that has rows without offsets. */
  /* The newest versions that have files of text, and columnar files. */
  json_int_t text_version;
  json_int_t columnar_version;
  /* The sequence numbers from which text is guarded, then not, and so on. */
  json_t* guard_toggles;
  /* While the stream reloads to withdraw columns: their names, and the number
   * of the last file that may hold their values. */
  json_t* withdrawn;
  json_int_t withdrawn_until;

  /* The columns of the loaded version, if they are not the stream's present
   * ones; or NULL. */
  json_t* loaded_columns;
  bool changed;              /* Since the last commit. */
  bool description_outdated; /* _stream.json must be written again. */

  part_t* part; /* The file that is growing, or NULL. */
  int64_t text_size;
  int64_t started_ms;
  size_t memory; /* What it takes, as last counted. */
} folder_t;

/* Sets each folder to the store's last commit. Its first three fields stay. */
int tr_folders_restore(folder_t* folders, size_t count, output_t* output,
                       tr_error_t* error);
/* Releases the folder's JSON. */
void tr_folder_clear(folder_t* folder);

/* Fails if the stream cannot be written here, or must not be. */
int tr_folder_check(const folder_t* folder, tr_error_t* error);
/* Fails if it holds a file that the state does not know. */
int tr_folder_check_files(const folder_t* folder, tr_error_t* error);

/* Adds what has changed to the store's next commit. */
int tr_folder_save(folder_t* folder, tr_error_t* error);

/* Appends a file_name_t for each committed file of records, in order. */
int tr_folder_list(const output_t* output, const char* folder,
                   tr_buffer_t* files, tr_error_t* error);

/* description.c: _stream.json. The first sets `loaded_columns` and
 * `description_outdated` from the file. */
int tr_description_read(folder_t* folder, tr_error_t* error);
int tr_description_write(const folder_t* folder, tr_error_t* error);

/* inventory.c: as in tr_sink_t. */
int tr_output_view(output_t* output, tr_buffer_t* sql, tr_error_t* error);

/* read_back.c: as in tr_sink_t. */
int tr_folder_read_back(const folder_t* folder, tr_stored_row_cb take,
                        void* data, tr_error_t* error);

#endif
