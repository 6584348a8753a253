/* db-lib calls calloc() and free() for every row. Before 2.41, glibc's calloc()
 * passes over the thread's cache and takes a lock, which costs a twentieth of a
 * load. This one, which every library of the program gets, uses malloc(). */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The sanitizers need their own. */
#if !__GLIBC_PREREQ(2, 41) && !defined(__SANITIZE_ADDRESS__) && \
    !defined(__SANITIZE_THREAD__)

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
void* calloc(size_t count, size_t size) {
  size_t total;

  if (__builtin_mul_overflow(count, size, &total)) {
    errno = ENOMEM;
    return NULL;
  }

  void* memory = malloc(total);
  if (memory) {
    /* The compiler would fold a memset() and the malloc() into calloc(). */
    explicit_bzero(memory, total);
  }
  return memory;
}

#endif
