#include "mds/check/fsck.h"

#include <sys/stat.h>

#include "common/log.h"
#include "mds/check/files.h"
#include "mds/check/orphans.h"
#include "mds/volume/volumes.h"

/* Long enough for an OSS that is just being started again. */
#define PATIENCE (3 * SEC)
#define POLL_TIME (250 * MSEC)
/* A tool that reads nothing for this long has lost its turn. */
#define ABANDONED (10 * 60 * SEC)
/* The run waits while it has this much for the tool, and a reply holds about as much. */
#define BACKLOG_BYTES MIB
#define STEPS_PER_TURN 64

struct fsck {
	struct check check;
	struct lnet_conn *conn;
	uint64_t polled_at, steps;
	uint64_t inodes, objects, found, repaired;
	Sheen__Finding **backlog;
	size_t count, bytes;
	bool done, collected;
};

static struct fsck *fsck_of(struct check *check)
{
	return container_of(check, struct fsck, check);
}

static void take(struct check *check, const struct finding *what, Sheen__Finding *finding)
{
	struct fsck *fsck = fsck_of(check);

	if (finding->repaired)
		log_warning("fsck has repaired %s, inode %" PRIu64 " (%s): %s", finding->kind,
			    finding->ino, finding->path[0] ? finding->path : finding->target,
			    finding->detail);
	fsck->found++;
	fsck->repaired += finding->repaired;
	fsck->backlog = xrealloc(fsck->backlog, (fsck->count + 1) * sizeof(void *));
	fsck->backlog[fsck->count++] = message_copy(&finding->base);
	fsck->bytes += sheen__finding__get_packed_size(finding);
}

static bool is_wanted(const struct fsck *fsck)
{
	return !fsck->check.mds->stopping && lnet_conn_is_open(fsck->conn) &&
	       clock_now() < fsck->polled_at + ABANDONED;
}

static MAY_WAIT bool go_on(struct check *check)
{
	struct fsck *fsck = fsck_of(check);

	if (!(++fsck->steps % STEPS_PER_TURN))
		fiber_yield();
	while (fsck->bytes >= BACKLOG_BYTES && is_wanted(fsck))
		waitq_wait(&check->mds->check_changed, clock_now() + POLL_TIME);
	return is_wanted(fsck);
}

/* A walk that takes @steps of names.c and no more, and fills @known unless that is NULL. */
static MAY_WAIT void walk_names(struct check *check, unsigned steps, struct known *known)
{
	for (struct walk walk = { .next = INODE_ROOT }; walk.next != RANGE_END && go_on(check);) {
		walk_next(check, &walk, NULL);
		for (size_t i = 0; i < walk.count && go_on(check); i++) {
			SCOPED(pin)
			struct pin pin = { check->mds, names_check(check, walk.inos[i], steps) };

			if (pin.inode && known)
				known_add_layout(known, pin.inode->record->layout);
		}
	}
}

static MAY_WAIT void check_census(struct check *check, const struct census *census)
{
	struct mds *mds = check->mds;
	uint64_t recorded = mds->super->inodes;

	if (check->blind || census->counted_to != RANGE_END || census->count == recorded)
		return;
	if (check->repair) {
		mds->super->inodes = census->count;
		mds_save_superblock(mds);
	}
	check_report(check, (struct finding){ .kind = FINDING_ACCOUNT, .repaired = check->repair },
		     "the MDT counts %" PRIu64 " inodes, but has %" PRIu64, recorded,
		     census->count);
}

static MAY_WAIT void walk_files(struct fsck *fsck, unsigned steps, struct known *known)
{
	SCOPED(census) struct census census = { 0 };
	SCOPED(probes) struct probes probes = { 0 };
	struct check *check = &fsck->check;

	check->mds->census = &census;
	for (struct walk walk = { .next = INODE_ROOT }; walk.next != RANGE_END && go_on(check);) {
		walk_next(check, &walk, &census);
		for (size_t i = 0; i < walk.count && go_on(check); i++) {
			SCOPED(pin)
			struct pin pin = { check->mds, names_check(check, walk.inos[i], steps) };

			fsck->inodes += pin.inode != NULL;
			if (!pin.inode || !S_ISREG(pin.inode->record->mode))
				continue;

			size_t before = probes.count;

			known_add_layout(known, pin.inode->record->layout);
			probes_add_file(check->mds, &probes, pin.inode->record);
			for (size_t j = before; j < probes.count; j++)
				fsck->objects += probes.at[j].written;
			if (probes.count >= PROBES_FULL)
				files_check(check, &probes);
		}
		files_check(check, &probes);
	}
	check_census(check, &census);
	check->mds->census = NULL;
}

static MAY_WAIT void check_all(struct fsck *fsck)
{
	struct check *check = &fsck->check;
	uint64_t from = 0;

	if (check->repair) {
		walk_names(check, NAMES_ENTRIES, NULL);
		walk_names(check, NAMES_LINKS, NULL);
	}
	do {
		SCOPED(known) struct known known;

		known_init(&known, check->mds, from);
		check->mds->known = &known;
		if (from)
			walk_names(check, 0, &known);
		else
			walk_files(fsck, check->repair ? NAMES_COUNTS : NAMES_ALL, &known);
		if (go_on(check))
			orphans_check(check, &known);
		check->mds->known = NULL;
		from = known.span.end;
	} while (from != RANGE_END && go_on(check));
	if (go_on(check))
		accounts_check(check);
	if (go_on(check))
		probes_audit(check);
}

static MAY_WAIT void run(void *arg)
{
	struct fsck *fsck = arg;
	struct mds *mds = fsck->check.mds;

	check_all(fsck);
	fsck->done = is_wanted(fsck);
	log_info("fsck %s after %" PRIu64 " inodes: %" PRIu64 " findings, %" PRIu64 " repaired",
		 fsck->done ? "has ended" : "was given up", fsck->inodes, fsck->found,
		 fsck->repaired);
	waitq_wake_all(&mds->check_changed);
	while (fsck->done && !fsck->collected && is_wanted(fsck))
		waitq_wait(&mds->check_changed, clock_now() + POLL_TIME);

	mds->fsck = NULL;
	waitq_wake_all(&mds->check_changed);
	for (size_t i = 0; i < fsck->count; i++)
		message_free(fsck->backlog[i]);
	free(fsck->backlog);
	probes_forget(&fsck->check);
	lnet_conn_put(fsck->conn);
	free(fsck);
}

static void start(struct mds *mds, struct lnet_conn *conn, bool repair)
{
	struct fsck *fsck = mds->fsck = xmalloc(sizeof(*fsck));

	*fsck = (struct fsck){
		.check = { .mds = mds,
			   .repair = repair,
			   .mends = repair,
			   .patience = PATIENCE,
			   .take = take,
			   .go_on = go_on },
		.conn = lnet_conn_get(conn),
		.polled_at = clock_now(),
	};
	mds_spawn_always(mds, run, fsck);
}

/* The caller's own run, or NULL. */
static struct fsck *run_of(const struct mds *mds, const struct lnet_conn *conn)
{
	struct fsck *fsck = mds->fsck;

	return fsck && fsck->conn == conn && !fsck->collected && is_wanted(fsck) ? fsck : NULL;
}

static Sheen__FsckReply *collect(struct fsck *fsck)
{
	Sheen__FsckReply reply = SHEEN__FSCK_REPLY__INIT;
	size_t bytes = 0;

	while (reply.n_findings < fsck->count && bytes < BACKLOG_BYTES)
		bytes += sheen__finding__get_packed_size(fsck->backlog[reply.n_findings++]);
	reply.findings = fsck->backlog;
	reply.started = true;
	reply.done = fsck->collected = fsck->done && reply.n_findings == fsck->count;
	reply.inodes = fsck->inodes;
	reply.objects = fsck->objects;
	reply.total_inodes = fsck->check.mds->super->inodes;

	Sheen__FsckReply *copy = message_copy(&reply.base);

	for (size_t i = 0; i < fsck->count; i++) {
		if (i < reply.n_findings)
			message_free(fsck->backlog[i]);
		else
			fsck->backlog[i - reply.n_findings] = fsck->backlog[i];
	}
	fsck->count -= reply.n_findings;
	fsck->bytes -= bytes;
	fsck->polled_at = clock_now();
	waitq_wake_all(&fsck->check.mds->check_changed);
	return copy;
}

MAY_WAIT int fsck_poll(struct mds *mds, struct lnet_conn *conn, const Sheen__Fsck *in,
		       Sheen__FsckReply **reply, struct error *error)
{
	Sheen__FsckReply queued = SHEEN__FSCK_REPLY__INIT;

	/* Names and counts disagree while a snapshot is being restored. */
	if (!mds->fsck && !in->started && !mds->volumes->closed)
		start(mds, conn, in->repair);

	struct fsck *fsck = run_of(mds, conn);

	if (!fsck || (!fsck->done && fsck->bytes < BACKLOG_BYTES))
		waitq_wait(&mds->check_changed, clock_now() + POLL_TIME);
	fsck = run_of(mds, conn);
	if (!fsck && in->started)
		return error_set(error, -ECANCELED, "the check was interrupted; run it again");
	*reply = fsck ? collect(fsck) : message_copy(&queued.base);
	return 0;
}
