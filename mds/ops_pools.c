/* The call of sheen pool. */
#include "mds/audit.h"
#include "mds/pools.h"
#include "mds/service.h"

/* "flash 0,4-7" */
static char *describe(const Sheen__ChangePool *in)
{
	char *text = NULL;
	size_t size;
	FILE *out = xopen_memstream(&text, &size);

	fputs(in->name, out);
	for (size_t first = 0, last = 0; first < in->n_indexes; first = ++last) {
		while (last + 1 < in->n_indexes && in->indexes[last + 1] == in->indexes[last] + 1)
			last++;
		fprintf(out, "%c%" PRIu32, first ? ',' : ' ', in->indexes[first]);
		if (last > first)
			fprintf(out, "-%" PRIu32, in->indexes[last]);
	}
	fclose(out);
	return text;
}

MAY_WAIT int mds_change_pool(struct txn *txn, const void *message)
{
	static const char *const actions[] = { "pool new", "pool add", "pool remove",
					       "pool destroy" };
	const Sheen__ChangePool *in = message;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;
	int err = pools_change(txn->mds, in, txn->request->error);

	txn_await_journal(txn);
	if (err)
		return err;

	SCOPED(heap) char *detail = describe(in);

	audit_setting(txn, actions[in->action], NULL, "%s", detail);
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}
