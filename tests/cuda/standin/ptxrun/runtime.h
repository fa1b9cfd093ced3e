/* Runtime for PTX translated by translate.py: scheduler, checked memory, warp exchange. */
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef unsigned __int128 u128;
typedef float f32;
typedef double f64;
typedef _Float16 f16;
#define PUN(F, U)                                                                                  \
  static inline F to_##F(u64 v) {                                                                  \
    U u = v;                                                                                       \
    F f;                                                                                           \
    memcpy(&f, &u, sizeof f);                                                                      \
    return f;                                                                                      \
  }                                                                                                \
  static inline u64 of_##F(F f) {                                                                  \
    U u;                                                                                           \
    memcpy(&u, &f, sizeof f);                                                                      \
    return u;                                                                                      \
  }
PUN(f16, u16)
PUN(f32, u32)
PUN(f64, u64)

static inline f32 to_bf16(u64 v) { return to_f32((u32)v << 16); }

static inline u64 of_bf16(f32 f) {
  u32 u = of_f32(f);
  return f != f ? 0x7fff : (u + 0x7fff + (u >> 16 & 1)) >> 16;
}

static inline u64 of_tf32(f32 f) { return f != f ? 0x7fffe000 : (of_f32(f) + 0x1000) & 0xffffe000; }

enum { READY, AT_WARP, AT_BLOCK, DONE, MAX_COPIES = 32 };

#define SHARED_WINDOW (1ull << 62)
#define LOCAL_WINDOW (1ull << 61)

typedef struct {
  u32 dst, size, group;
  u8 data[16];
} Copy;

typedef struct {
  u32 x[32][4];
  f32 a[16][16], b[8][16];
} Exchange;

typedef struct {
  int id, pc, state;
  u32 tid[3], syncs, warp_epoch, group, ncopies;
  u64 r[NREGS];
  u8 local[NLOCAL];
  Copy copies[MAX_COPIES];
} Thread;

typedef struct {
  s16 thread, warp;
  u32 epoch, warp_epoch;
} Access; /* -1: several */

typedef struct {
  Access write, read;
} Shadow;

static u64 *params, *buffers;
static int nbuffers, line;
static u32 ctaid[3], nctaid[3], ntid[3], dynamic_bytes, shared_bytes, epoch;
static u8 *shared;
static Shadow *shadow;
static Thread *T;
static Exchange exchange[32][2];
static jmp_buf abort_launch;
char message[256];

static void fail(const char *what) {
  snprintf(message, sizeof message, "%s (statement %d, block %u,%u,%u, thread %d)", what, line,
           ctaid[0], ctaid[1], ctaid[2], T->id);
  longjmp(abort_launch, 1);
}

static void *at_global(u64 a, u32 n, int write) {
  if (a & (n - 1)) fail("misaligned global access");
  for (int i = 0; i < nbuffers; i++)
    if (a >= buffers[2 * i] && a < buffers[2 * i + 1] && n <= buffers[2 * i + 1] - a)
      return (void *)a;
  fail("global access out of bounds");
  return 0;
}

static void *at_local(u64 a, u32 n, int write) {
  if (a >= NLOCAL || a + n > NLOCAL || a & (n - 1)) fail("bad local access");
  return T->local + a;
}

static inline int races(const Access *p) {
  return p->epoch == epoch && p->thread != T->id &&
         !(p->warp == T->id >> 5 && p->warp_epoch != T->warp_epoch);
}

/* write: 0 load, 1 store, 2 atomic (checked for bounds and initialisation only) */
static void *at_shared(u64 a, u32 n, int write) {
  a = (u32)a;
  if (a + n > shared_bytes) fail("shared access out of bounds");
  if (a & (n - 1)) fail("misaligned shared access");
  Access me = {T->id, T->id >> 5, epoch, T->warp_epoch};
  for (Shadow *s = shadow + a; s < shadow + a + n; s++) {
    if (write != 1 && !s->write.epoch) fail("read of unwritten or in-flight shared memory");
    if (races(&s->write) || (write && races(&s->read))) fail("shared memory race");
    if (write == 1)
      s->write = me;
    else if (!write) {
      Access old = s->read;
      s->read = me;
      if (races(&old)) {
        s->read.thread = -1;
        if (old.warp != me.warp) s->read.warp = -1;
      }
    }
  }
  return shared + a;
}

static void *at_generic(u64 a, u32 n, int write) {
  return a >> 32 == SHARED_WINDOW >> 32  ? at_shared(a, n, write)
         : a >> 32 == LOCAL_WINDOW >> 32 ? at_local((u32)a, n, write)
                                         : at_global(a, n, write);
}

static void copy_start(u32 dst, u64 src, u32 size, u32 valid) {
  if (T->ncopies == MAX_COPIES || valid > size) fail("bad cp.async");
  Copy *c = &T->copies[T->ncopies++];
  *c = (Copy){dst, size, T->group};
  if (valid) memcpy(c->data, at_global(src, size, 0), valid);
  at_shared(dst, size, 1);
  for (u32 i = 0; i < size; i++)
    shadow[dst + i].write.epoch = 0;
}

static void copy_wait(u32 groups_left) {
  u32 kept = 0;
  for (Copy *c = T->copies; c < T->copies + T->ncopies; c++)
    if (c->group + groups_left < T->group)
      memcpy(at_shared(c->dst, c->size, 1), c->data, c->size);
    else
      T->copies[kept++] = *c;
  T->ncopies = kept;
}

#define LANE (T->id & 31)
#define PUT (exchange[T->id >> 5][T->syncs & 1])
#define GOT (exchange[T->id >> 5][~T->syncs & 1])
#define WAIT(n, where)                                                                             \
  T->pc = n;                                                                                       \
  T->state = where;                                                                                \
  T->syncs += where == AT_WARP;                                                                    \
  return;                                                                                          \
  case n:                                                                                          \
    line = n;

static void unpack(f32 *row, int word, u32 v, int kind) { /* kind: 0 tf32, 1 f16, 2 bf16 */
  row[2 * word] = kind == 0 ? to_f32(v & 0xffffe000) : kind == 1 ? (f32)to_f16(v) : to_bf16(v);
  row[2 * word + 1] = kind == 0 ? 0 : kind == 1 ? (f32)to_f16(v >> 16) : to_bf16(v >> 16);
}

static f32 dot16(const f32 *a, const f32 *b) {
  f32 s = 0;
  for (int i = 0; i < 16; i++)
    s += a[i] * b[i];
  return s;
}

static u64 reverse_bits(u64 v, int n) {
  u64 r = 0;
  while (n--) {
    r = r << 1 | (v & 1);
    v >>= 1;
  }
  return r;
}

static inline u64 low_mask(u32 n) { return n >= 64 ? ~0ull : (1ull << n) - 1; }

static inline f64 clamp(f64 v, f64 lo, f64 hi) {
  return v != v ? 0 : v < lo ? lo : v > hi ? hi : v;
}

static void step(void);

static void run_block(Thread *ts, int n, int reverse) {
  memset(shadow, 0, shared_bytes * sizeof *shadow);
  epoch = 1;
  for (int i = 0; i < n; i++) {
    Thread *t = ts + i;
    t->id = i;
    t->pc = t->state = t->syncs = t->warp_epoch = t->group = t->ncopies = 0;
    t->tid[0] = i % ntid[0];
    t->tid[1] = i / ntid[0] % ntid[1];
    t->tid[2] = i / ntid[0] / ntid[1];
    memset(t->local, 0xff, NLOCAL);
  }
  for (int warps = (n + 31) / 32;; epoch++) {
    for (int v = 0; v < warps; v++) {
      int first = 32 * (reverse ? warps - 1 - v : v), lanes = n - first < 32 ? n - first : 32,
          waiting;
      do {
        waiting = 0;
        for (int l = 0; l < lanes; l++) {
          T = ts + first + (reverse ? lanes - 1 - l : l);
          if (T->state <= AT_WARP) step();
          waiting += T->state == AT_WARP;
        }
        for (int l = 0; waiting && l < lanes; l++)
          if (waiting != 32 || ts[first + l].pc != T->pc)
            fail("warp instruction without all 32 lanes");
      } while (waiting);
    }
    int pc = 0;
    for (T = ts; T < ts + n; T++)
      if (T->state == AT_BLOCK) {
        if (pc && pc != T->pc) fail("divergent barrier");
        pc = T->pc;
        T->state = READY;
      }
    if (!pc) return;
  }
}

int launch(u32 *dims, u32 dynamic, u64 *args, u64 *ranges, int nranges, int reverse) {
  memcpy(nctaid, dims, 12);
  memcpy(ntid, dims + 3, 12);
  params = args;
  buffers = ranges;
  nbuffers = nranges;
  dynamic_bytes = dynamic;
  shared_bytes = NSTATIC + dynamic;
  int n = ntid[0] * ntid[1] * ntid[2];
  u64 blocks = (u64)nctaid[0] * nctaid[1] * nctaid[2];
  Thread *ts = calloc(n, sizeof *ts);
  shared = malloc(shared_bytes + 1);
  shadow = calloc(shared_bytes + 1, sizeof *shadow);
  message[0] = 0;
  if (!setjmp(abort_launch))
    for (u64 i = 0; i < blocks; i++) {
      u64 b = reverse ? blocks - 1 - i : i;
      ctaid[0] = b % nctaid[0];
      ctaid[1] = b / nctaid[0] % nctaid[1];
      ctaid[2] = b / nctaid[0] / nctaid[1];
      run_block(ts, n, reverse);
    }
  free(ts);
  free(shared);
  free(shadow);
  return message[0] != 0;
}
