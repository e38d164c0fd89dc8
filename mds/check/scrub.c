#include "mds/check/scrub.h"

#include <sys/stat.h>

#include "common/log.h"
#include "mds/check/files.h"
#include "mds/path.h"

/* A file system that was never scrubbed has its first pass once its MDS has run this long. */
#define FIRST_PASS (24 * 3600 * SEC)
#define SAVE_INTERVAL SEC
#define LOOK_INTERVAL (60 * SEC)
#define ROUNDS_PER_SECOND 4
#define MAX_BUDGET (64 * MIB)
#define MIN_RATE (64 * KIB)
/* What reading an inode counts for against the rate. */
#define INODE_COST (4 * KIB)
#define STEPS_PER_TURN 64
#define MAX_FINDINGS 100000
/* With the longest paths, a page still fits a reply. */
#define DAMAGE_PAGE 32
/* Added to the target's id in a finding's key, so that it replaces none that says more. */
#define UNCHECKED_BIT ((uint64_t)1 << 32)
#define PATHLESS_BIT ((uint64_t)1 << 33)

struct scrub {
	struct check check;
	Sheen__ScrubRecord *state;
	uint64_t pass; /* that the task is working on */
	uint64_t steps, saved_at;
};

static const bool is_for_scrub[] = {
#define X(name, text, scrubbed) [FINDING_##name] = (scrubbed),
	FINDINGS(X)
#undef X
};

static struct scrub *scrub_of(struct check *check)
{
	return container_of(check, struct scrub, check);
}

static void save(struct scrub *scrub)
{
	journal_put(&scrub->check.mds->journal, record_key(0, TAG_SCRUB), &scrub->state->base);
	scrub->saved_at = clock_now();
}

static void take(struct check *check, const struct finding *what, Sheen__Finding *finding)
{
	Sheen__DamageRecord record = SHEEN__DAMAGE_RECORD__INIT;
	struct scrub *scrub = scrub_of(check);
	uint64_t target = what->target | (what->kind == FINDING_UNCHECKED ? UNCHECKED_BIT : 0);

	if (!is_for_scrub[what->kind] || scrub->state->pass != scrub->pass)
		return;
	if (++scrub->state->findings > MAX_FINDINGS && what->ino) {
		scrub->state->unlisted++;
		return;
	}
	log_error("scrub has found %s, inode %" PRIu64 " (%s): %s", finding->kind, finding->ino,
		  finding->path[0] ? finding->path : finding->target, finding->detail);
	if (what->kind == FINDING_UNREADABLE && !finding->path[0])
		target |= PATHLESS_BIT;
	record.pass = scrub->pass;
	record.finding = finding;
	journal_put(&check->mds->journal, record_key_2(TAG_DAMAGE, what->ino, target),
		    &record.base);
}

static bool is_wanted(const struct scrub *scrub)
{
	return !scrub->check.mds->stopping && scrub->state->running &&
	       scrub->state->pass == scrub->pass;
}

static MAY_WAIT bool go_on(struct check *check)
{
	struct scrub *scrub = scrub_of(check);

	if (!(++scrub->steps % STEPS_PER_TURN))
		fiber_yield();
	return is_wanted(scrub);
}

static uint64_t rate_of(const struct scrub *scrub)
{
	return scrub->state->rate ? scrub->state->rate : scrub->check.mds->settings->mds_scrub_rate;
}

/* Waits until the rate, which may change meanwhile, allows for @bytes that were read @since. */
static MAY_WAIT void keep_to_rate(struct scrub *scrub, uint64_t since, uint64_t bytes)
{
	while (is_wanted(scrub)) {
		uint64_t due = since + bytes * SEC / rate_of(scrub);

		if (clock_now() >= due)
			return;
		waitq_wait(&scrub->check.mds->state_changed, due);
	}
}

/* Notes that all is done before the first unfinished probe, or else before the inode @next. */
static void note_progress(struct scrub *scrub, const struct probes *probes, uint64_t next)
{
	uint64_t offset = 0;

	for (size_t i = 0; i < probes->count; i++) {
		const struct probe *probe = &probes->at[i];

		if (probe->finished || probe->ino > next)
			continue;
		offset = probe->ino < next ? probe->offset : min_u64(offset, probe->offset);
		next = probe->ino;
	}
	scrub->state->ino = next;
	scrub->state->offset = offset;
	if (clock_now() >= scrub->saved_at + SAVE_INTERVAL)
		save(scrub);
}

/* Verifies all of @probes, whose inodes lie before @next, and empties it. */
static MAY_WAIT void verify(struct scrub *scrub, struct probes *probes, uint64_t next)
{
	struct check *check = &scrub->check;

	while (is_wanted(scrub)) {
		uint64_t began = clock_now();
		uint64_t budget = min_u64(rate_of(scrub) / ROUNDS_PER_SECOND, MAX_BUDGET);
		struct effort effort = probes_verify(check, probes, budget);
		size_t left = 0;

		for (size_t i = 0; i < probes->count && go_on(check); i++) {
			if (probes->at[i].finished)
				probe_report_loss(check, &probes->at[i], FINDING_DAMAGED_DATA);
			else
				probes->at[left++] = probes->at[i];
		}
		if (!is_wanted(scrub))
			break;
		probes->count = left;
		scrub->state->bytes += effort.bytes;
		note_progress(scrub, probes, next);
		keep_to_rate(scrub, began, effort.most);
		if (!left)
			break;
	}
	probes_cleanup(probes);
}

static MAY_WAIT void scrub_page(struct scrub *scrub, struct walk *walk)
{
	SCOPED(probes) struct probes probes = { 0 };
	SCOPED(probes) struct probes restored = { 0 };
	struct check *check = &scrub->check;
	uint64_t first = scrub->state->ino, offset = scrub->state->offset, began = clock_now();

	walk_next(check, walk, NULL);
	for (size_t i = 0; i < walk->count && go_on(check); i++) {
		uint64_t ino = walk->inos[i];
		SCOPED(pin)
		struct pin pin = { check->mds,
				   names_check(check, ino, NAMES_ENTRIES | NAMES_LINKS) };
		size_t added = probes.count;

		if (!pin.inode || !is_wanted(scrub))
			continue;
		scrub->state->inodes++;
		if (!S_ISREG(pin.inode->record->mode))
			continue;
		probes_add_file(check->mds, &probes, pin.inode->record);
		/* To an OST, what was cut since the backup is a sound hole. */
		if (pin.inode->record->restored || pin.inode->record->n_gone)
			probes_add_file(check->mds, &restored, pin.inode->record);
		for (; added < probes.count; added++)
			probes.at[added].offset = ino == first ? offset : 0;
		if (probes.count >= PROBES_FULL) {
			files_check_gone(check, &restored);
			verify(scrub, &probes, ino + 1);
		}
	}
	files_check_gone(check, &restored);
	verify(scrub, &probes, walk->next);
	keep_to_rate(scrub, began, walk->count * INODE_COST);
}

static MAY_WAIT int read_damage(struct mds *mds, uint64_t ino, uint64_t target, struct rows *rows)
{
	journal_wait(&mds->journal, journal_position(&mds->journal));
	return journal_scan(&mds->journal, record_key_2(TAG_DAMAGE, ino, target),
			    &sheen__damage_record__descriptor, DAMAGE_PAGE, rows);
}

static MAY_WAIT bool was_unchecked(struct scrub *scrub, uint64_t target)
{
	SCOPED(message) Sheen__DamageRecord *record = NULL;

	return !journal_get(&scrub->check.mds->journal,
			    record_key_2(TAG_DAMAGE, 0, target | UNCHECKED_BIT),
			    &sheen__damage_record__descriptor, &record) &&
	       record->pass == scrub->pass;
}

/* What an earlier pass found and this one did not is gone, unless its OST was not checked. */
static MAY_WAIT void forget_mended(struct scrub *scrub)
{
	struct mds *mds = scrub->check.mds;

	for (uint64_t ino = 0, target = 0; is_wanted(scrub); target++) {
		SCOPED(rows) struct rows rows = { 0 };

		if (read_damage(mds, ino, target, &rows) || !rows.count)
			return;
		for (size_t i = 0; i < rows.count; i++) {
			const Sheen__DamageRecord *record = rows.at[i].record;

			ino = record_key_number(rows.at[i].key, 0);
			target = record_key_number(rows.at[i].key, 1);
			if (record->pass != scrub->pass && !was_unchecked(scrub, target))
				journal_delete(&mds->journal,
					       record_key_2(TAG_DAMAGE, ino, target));
		}
	}
}

static void end_pass(struct scrub *scrub, bool stopped)
{
	Sheen__ScrubRecord *state = scrub->state;

	state->running = false;
	state->stopped = stopped;
	state->ended = clock_wall();
	save(scrub);
	log_info("scrub %s after %" PRIu64 " inodes and %" PRIu64 " bytes, with %" PRIu64
		 " findings",
		 stopped ? "was stopped" : "has ended", state->inodes, state->bytes,
		 state->findings);
	waitq_wake_all(&scrub->check.mds->check_changed);
}

static MAY_WAIT void run_pass(struct scrub *scrub)
{
	struct walk walk = { .next = scrub->state->ino };

	scrub->pass = scrub->state->pass;
	scrub->check.blind = false;
	while (walk.next != RANGE_END && is_wanted(scrub))
		scrub_page(scrub, &walk);
	if (is_wanted(scrub))
		probes_audit(&scrub->check);
	forget_mended(scrub);
	probes_forget(&scrub->check);
	if (is_wanted(scrub))
		end_pass(scrub, false);
	else if (scrub->state->running)
		save(scrub);
}

static void begin_pass(struct scrub *scrub)
{
	Sheen__ScrubRecord fresh = SHEEN__SCRUB_RECORD__INIT;

	fresh.pass = scrub->state->pass + 1;
	fresh.running = true;
	fresh.began = clock_wall();
	fresh.ino = INODE_ROOT;
	message_free(scrub->state);
	scrub->state = message_copy(&fresh.base);
	save(scrub);
}

/* How long it is until a pass is due. */
static uint64_t time_to_pass(const struct scrub *scrub, uint64_t up_since)
{
	uint64_t interval = scrub->check.mds->settings->mds_scrub_interval, now = clock_wall();
	uint64_t due = scrub->state->pass ? scrub->state->ended + interval
					  : up_since + min_u64(interval, FIRST_PASS);

	if (!interval)
		return NEVER;
	return due > now ? due - now : 0;
}

MAY_WAIT void scrub_run(struct mds *mds, uint64_t unused)
{
	struct scrub scrub = { .check = {
				       .mds = mds, .mends = true, .take = take, .go_on = go_on } };
	Sheen__ScrubRecord blank = SHEEN__SCRUB_RECORD__INIT;
	uint64_t up_since = clock_wall();

	scrub.check.patience = mds->settings->mds_client_timeout;
	if (journal_get(&mds->journal, record_key(0, TAG_SCRUB), &sheen__scrub_record__descriptor,
			&scrub.state))
		scrub.state = message_copy(&blank.base);
	mds->scrub = &scrub;
	waitq_wake_all(&mds->check_changed);
	while (!mds->stopping) {
		uint64_t idle = mds->recovering ? NEVER : time_to_pass(&scrub, up_since);

		if (scrub.state->running && !mds->recovering)
			run_pass(&scrub);
		else if (!idle)
			begin_pass(&scrub);
		else
			waitq_wait(&mds->state_changed, clock_now() + min_u64(idle, LOOK_INTERVAL));
	}
	mds->scrub = NULL;
	message_free(scrub.state);
}

/* Gives a finding the path that its file has now. False if that file is gone. */
static MAY_WAIT bool refresh(struct mds *mds, Sheen__Finding *finding)
{
	SCOPED(pin) struct pin file = { 0 };
	char *path;

	if (!finding->ino)
		return true;

	int err = pin_inode(&file, mds, finding->ino);

	if (err)
		return err != -ESTALE;
	if (!file.inode->record->n_links && !inode_serves_snapshots(file.inode->record))
		return finding->ino == INODE_ROOT;
	if (!path_of(mds, finding->ino, &path)) {
		if (finding->path != protobuf_c_empty_string)
			free(finding->path);
		finding->path = path;
	}
	return true;
}

static MAY_WAIT void steer(struct mds *mds, const Sheen__Scrub *in)
{
	struct scrub *scrub = mds->scrub;

	if (in->stop && scrub->state->running)
		end_pass(scrub, true);
	if (in->start && !scrub->state->running)
		begin_pass(scrub);
	if (in->rate && scrub->state->running) {
		scrub->state->rate = in->rate;
		save(scrub);
	}
	if (in->start || in->stop || in->rate)
		waitq_wake_all(&mds->state_changed);
	if (in->wait && scrub->state->running)
		waitq_wait(&mds->check_changed, clock_now() + SEC);
}

MAY_WAIT int scrub_serve(struct mds *mds, const Sheen__Scrub *in, Sheen__ScrubReply **reply,
			 struct error *error)
{
	Sheen__ScrubReply out = SHEEN__SCRUB_REPLY__INIT;
	Sheen__Finding *findings[DAMAGE_PAGE];
	SCOPED(rows) struct rows rows = { 0 };

	if (in->rate && in->rate < MIN_RATE)
		return error_set(error, -EINVAL, "the rate of a scrub is at least 64K a second");
	while (!mds->scrub && !mds->stopping)
		waitq_wait(&mds->check_changed, clock_now() + SEC);
	if (mds->stopping)
		return -ECANCELED;
	steer(mds, in);
	if (in->list && read_damage(mds, in->from_ino, in->from_target, &rows))
		return error_set(
			error, -EIO,
			"the MDT's store is damaged, and the list of damaged files cannot be "
			"read; the log of the MDS has them");
	for (size_t i = 0; i < rows.count; i++) {
		Sheen__Finding *finding = ((Sheen__DamageRecord *)rows.at[i].record)->finding;

		out.next_ino = record_key_number(rows.at[i].key, 0);
		out.next_target = record_key_number(rows.at[i].key, 1) + 1;
		if (finding && refresh(mds, finding))
			findings[out.n_findings++] = finding;
	}
	if (mds->stopping)
		return -ECANCELED;
	out.findings = findings;
	out.more = rows.count == DAMAGE_PAGE;
	out.state = mds->scrub->state;
	out.rate = rate_of(mds->scrub);
	out.total_inodes = mds->super->inodes;
	*reply = message_copy(&out.base);
	return 0;
}
