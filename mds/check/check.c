#include "mds/check/check.h"

#include <stdarg.h>

#include "common/target.h"
#include "mds/map.h"
#include "mds/path.h"

/* How long a file's writers may take to flush, beyond the time in which dead ones are evicted. */
#define FLUSH_TIME (15 * SEC)

static const char *const kind_names[] = {
#define X(name, text, ...) [FINDING_##name] = (text),
	FINDINGS(X)
#undef X
};

MAY_WAIT void check_report(struct check *check, struct finding finding, const char *format, ...)
{
	struct mds *mds = check->mds;
	const struct ost *ost = map_find(mds, finding.target);
	Sheen__Finding message = SHEEN__FINDING__INIT;
	struct target_name target = { 0 };
	SCOPED(heap) char *path = NULL;
	char detail[512];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	if (ost)
		target = target_name(mds->label->fsname, false, ost->record->target->index);
	if (finding.link)
		path_below(mds, INODE_ROOT, finding.link, &path);
	else if (finding.ino == INODE_ROOT)
		path = xstrdup("/");
	else if (finding.ino)
		path_of(mds, finding.ino, &path);

	message.kind = (char *)kind_names[finding.kind];
	message.ino = finding.ino;
	message.path = path ? path : "";
	message.target = target.text;
	message.detail = detail;
	message.repaired = finding.repaired;
	check->take(check, &finding, &message);
}

void hold_cleanup(struct hold *hold)
{
	for (size_t i = 0; i < ARRAY_SIZE(hold->leases); i++)
		if (hold->leases[i])
			lease_unclaim(hold->mds, hold->leases[i]);
	*hold = (struct hold){ 0 };
}

MAY_WAIT int hold_name(struct hold *hold, struct mds *mds, uint64_t dir, ProtobufCBinaryData name,
		       uint64_t child)
{
	uint64_t inos[] = { min_u64(dir, child), max_u64(dir, child) };
	int err = 0;

	hold->mds = mds;
	for (size_t i = !inos[0] || dir == child; i < ARRAY_SIZE(inos) && !err; i++) {
		err = lease_disown(mds, inos[i], NULL);
		if (err)
			break;
		hold->leases[i] = lease_claim(mds, inos[i]);
		err = lease_recall_for(
			mds, hold->leases[i], NULL,
			(struct impending){ .names = &name,
					    .name_count = inos[i] == dir && name.len });
	}
	return !err && mds->stopping ? -ECANCELED : err;
}

/* A recall cannot be given up, so a task makes it. Whoever is last frees this. */
struct stilling {
	uint64_t ino;
	bool to_change, done, abandoned;
	struct hold hold;
	int err;
	struct waitq ended;
};

static MAY_WAIT void still_file(void *arg)
{
	struct stilling *stilling = arg;
	struct mds *mds = stilling->hold.mds;
	int err = lease_disown(mds, stilling->ino, NULL);

	if (!err) {
		struct lease *lease = stilling->hold.leases[0] = lease_claim(mds, stilling->ino);

		err = lease_make_way(mds, lease, NULL, RANGE_ALL, stilling->to_change);
	}
	stilling->err = err;
	stilling->done = true;
	waitq_wake_all(&stilling->ended);
	if (stilling->abandoned) {
		hold_cleanup(&stilling->hold);
		free(stilling);
	}
}

MAY_WAIT int hold_file(struct hold *hold, struct mds *mds, uint64_t ino, bool to_change)
{
	uint64_t deadline = clock_now() + 2 * mds->settings->mds_client_timeout + FLUSH_TIME;

	if (mds->stopping)
		return -ECANCELED;

	struct stilling *stilling = xmalloc(sizeof(*stilling));

	*stilling = (struct stilling){ .ino = ino, .to_change = to_change, .hold.mds = mds };
	waitq_init(&stilling->ended);
	mds_spawn_always(mds, still_file, stilling);
	waitq_wait(&stilling->ended, deadline);
	if (!stilling->done) {
		stilling->abandoned = true;
		return -ETIMEDOUT;
	}

	int err = stilling->err;

	*hold = stilling->hold;
	free(stilling);
	return err;
}
