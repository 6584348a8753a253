/* A bare client of db-lib: it fetches every value, and prints the number of
 * rows. Given a size, it looks at no value and prints a ready-made line of that
 * size for each row, which is less than any tap must do. db-lib's own handlers
 * report errors. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sybdb.h>

/* As Tailrace has them. */
enum { PACKET_BYTES = 16384, WRITE_BYTES = 128 << 10, PIPE_BYTES = 256 << 10 };

enum { MOST_COLUMNS = 4096 };

static long fetch_values(DBPROCESS* connection) {
  static int has_length[MOST_COLUMNS + 1];
  int columns = dbnumcols(connection);
  long rows = 0;

  for (int column = 1; column <= columns; column++) {
    has_length[column] = dbcoltype(connection, column) == SYBBINARY ||
                         dbcoltype(connection, column) == SYBIMAGE;
  }
  for (; dbnextrow(connection) == REG_ROW; rows++) {
    for (int column = 1; column <= columns; column++) {
      if (dbdata(connection, column) && has_length[column]) {
        (void)dbdatlen(connection, column);
      }
    }
  }
  return rows;
}

static void print_lines(DBPROCESS* connection, const char* line, size_t size) {
  while (dbnextrow(connection) == REG_ROW) {
    fwrite_unlocked(line, 1, size, stdout);
  }
}

static char* prepare_line(size_t size) {
  static char buffer[WRITE_BYTES];
  char* line = malloc(size);

  if (!line) {
    exit(1);
  }
  memset(line, 'x', size);
  line[size - 1] = '\n';
  setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
  fcntl(fileno(stdout), F_SETPIPE_SZ, PIPE_BYTES);
  return line;
}

int main(int argc, char** argv) {
  const char* password = getenv("BENCH_PASSWORD");

  if (argc < 5 || !password || dbinit() == FAIL) {
    fputs(
        "usage: BENCH_PASSWORD=... fetch_loop SERVER USER DATABASE SQL "
        "[SIZE]\n",
        stderr);
    return 2;
  }

  LOGINREC* login = dblogin();
  DBSETLUSER(login, argv[2]);
  DBSETLPWD(login, password);
  DBSETLDBNAME(login, argv[3]);
  DBSETLPACKET(login, PACKET_BYTES);

  DBPROCESS* connection = dbopen(login, argv[1]);
  if (!connection || dbcmd(connection, argv[4]) == FAIL ||
      dbsqlexec(connection) == FAIL) {
    return 1;
  }

  size_t size = argc > 5 ? strtoul(argv[5], NULL, 10) : 0;
  char* line = size ? prepare_line(size) : NULL;
  long rows = 0;
  while (dbresults(connection) == SUCCEED) {
    if (line) {
      print_lines(connection, line, size);
    } else {
      rows += fetch_values(connection);
    }
  }
  if (!line) {
    printf("%ld\n", rows);
  }
  free(line);
  return 0;
}
