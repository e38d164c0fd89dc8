/*
 * Making and opening a RocksDB costs ten times as much as the rest of a run. So one stays open for
 * many runs: a service that makes its store gets that one, emptied, and gets it again as it was
 * when it opens its store.
 */
#include "common/kv.h"
#include "tests/fuzz/world.h"

/* Deleted keys slow its scans down. */
#define USES 32

int __real_kv_open(struct kv **out, const char *path, bool create, size_t cache_size,
		   struct error *error);
int __wrap_kv_open(struct kv **out, const char *path, bool create, size_t cache_size,
		   struct error *error);
void __real_kv_close(struct kv *kv);
void __wrap_kv_close(struct kv *kv);

static struct kv *shared;
static unsigned uses;
static bool taken;

static int delete_key(void *batch, struct slice key, struct slice value)
{
	kv_batch_delete(batch, key);
	return 0;
}

static MAY_WAIT void empty(void)
{
	static const uint8_t last[] = { [0 ... 63] = 0xff };
	struct kv_batch *batch = kv_batch_new();

	fuzz_check(!kv_scan(shared, (struct slice){ "", 0 }, (struct slice){ last, sizeof(last) },
			    delete_key, batch));
	fuzz_check(!kv_commit(shared, batch));
	kv_batch_free(batch);
}

static void close_shared(void)
{
	if (shared)
		__real_kv_close(shared);
	shared = NULL;
}

static void renew(void)
{
	struct error error;

	close_shared();
	if (__real_kv_open(&shared, world_store_path(), true, MIB, &error))
		fuzz_fail("%s", error.text);
	/* Only now, so that it runs before the destructors of what RocksDB has just set up. */
	if (!uses)
		atexit(close_shared);
}

int __wrap_kv_open(struct kv **out, const char *path, bool create, size_t cache_size,
		   struct error *error)
{
	fuzz_check(!taken && (create || shared));
	if (create && uses % USES == 0)
		renew();
	/* A new one too, so that every run waits as often. */
	if (create)
		empty();
	uses += create;
	taken = true;
	*out = shared;
	return 0;
}

void __wrap_kv_close(struct kv *kv)
{
	fuzz_check(taken && kv == shared);
	taken = false;
}
