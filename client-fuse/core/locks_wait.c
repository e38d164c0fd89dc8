/*
 * Taking a lock, and waiting for one.
 *
 * An attempt that may wait runs in a fiber of its own, so that a signal frees the caller even while
 * the MDS is away. The attempt then goes on alone, and takes back whatever the MDS did for it.
 */
#include "client-fuse/core/locks_owner.h"
#include "client-fuse/core/session.h"

/* An interrupted caller stays so long for the MDS to hear of it, unless the MDS is known away. */
#define FAREWELL (2 * SEC)
#define FAREWELL_STEP (20 * MSEC)
/* Each has two fibers, whose stacks count against vm.max_map_count. */
#define MAX_WAITS 8192

struct attempt {
	struct tree_node node; /* the ticket */
	struct lock_owner *owner;
	struct caller caller;
	struct lock_span span;
	bool waits;
	/* Both are NULL once the caller has gone. */
	struct core_file *file;
	struct fiber *asker;

	bool queued; /* the MDS may have it waiting */
	bool called, cancelled, done;
	struct waitq changed;
	int err;
};

static void wake(struct attempt *attempt)
{
	attempt->called = true;
	waitq_wake_all(&attempt->changed);
}

void attempt_wake(struct core *core, uint64_t ticket)
{
	struct tree_node *node = tree_find(&core->locks->attempts, ticket, 0);

	if (node)
		wake(tree_item(node, struct attempt, node));
}

void attempt_wake_all(struct core *core)
{
	for (struct tree_node *node = tree_first(&core->locks->attempts); node;
	     node = tree_next(node))
		wake(tree_item(node, struct attempt, node));
}

static int check_wanted(const struct attempt *attempt)
{
	if (!attempt->file)
		return -EINTR;
	return attempt->file->lost_locks ? -EIO : 0;
}

/* Lowers the span on the MDS to what the owner held before. */
static MAY_WAIT void take_back(struct attempt *attempt)
{
	struct lock_owner *owner = attempt->owner;

	for (struct range rest = attempt->span.range; rest.start < rest.end;) {
		struct lock_span held = lock_set_next(&owner->set, rest.start);
		struct lock_span part = { rest, LOCK_MODE_NONE };

		if (held.range.start <= rest.start)
			part = (struct lock_span){ { rest.start, held.range.end }, held.mode };
		else
			part.range.end = held.range.start;
		rest.start = part.range.end = min_u64(part.range.end, rest.end);
		if (part.mode < attempt->span.mode)
			owner_send_unlock(owner, &attempt->caller, part, 0);
	}
}

static MAY_WAIT int ask_mds(struct attempt *attempt)
{
	struct lock_owner *owner = attempt->owner;
	Sheen__Lock request = SHEEN__LOCK__INIT;
	Sheen__FileLock lock = owner_describe(owner, attempt->span);
	SCOPED(message) Sheen__LockReply *reply = NULL;

	request.lock = &lock;
	request.ticket = attempt->waits ? attempt->node.key : 0;
	attempt->called = false;
	int err = owner_call(owner->core, &attempt->caller,
			     attempt->waits ? ERRAND_QUEUE : ERRAND_TRY, &request, &request.slot,
			     &reply);

	if (err)
		return err;
	attempt->queued = attempt->waits && !reply->granted;
	if (!reply->granted)
		return -EAGAIN;
	err = check_wanted(attempt);
	if (err)
		take_back(attempt);
	return err;
}

static MAY_WAIT int try_once(struct attempt *attempt)
{
	struct lock_owner *owner = attempt->owner;

	mutex_lock(&owner->calling);
	int err = session_await_lease(owner->core);

	if (!err)
		err = check_wanted(attempt);
	if (!err && (attempt->queued || !lock_set_covers(&owner->set, attempt->span)))
		err = ask_mds(attempt);
	if (!err)
		owner_note_grant(owner, attempt->file, attempt->span);
	mutex_unlock(&owner->calling);
	return err;
}

static MAY_WAIT int pursue(struct attempt *attempt)
{
	struct lock_owner *owner = attempt->owner;
	int err = try_once(attempt);

	/* Linux gives a flock up when it cannot be converted at once. */
	if (err == -EAGAIN && owner->kind == LOCK_KIND_FLOCK)
		owner_lower(owner, &attempt->caller,
			    (struct lock_span){ RANGE_ALL, LOCK_MODE_NONE });
	while (err == -EAGAIN && attempt->waits) {
		while (!attempt->called && !attempt->cancelled && !owner->core->stopping)
			waitq_wait(&attempt->changed, NEVER);
		err = attempt->cancelled ? -EINTR : try_once(attempt);
	}
	if (attempt->queued)
		owner_send_unlock(owner, &attempt->caller, attempt->span, attempt->node.key);
	return err;
}

static MAY_WAIT void run(struct attempt *attempt)
{
	struct lock_state *locks = attempt->owner->core->locks;

	attempt->err = pursue(attempt);
	attempt->done = true;
	tree_remove(&locks->attempts, &attempt->node);
	locks->count--;
	locks->waits -= attempt->waits;
	owner_cleanup(&attempt->owner);
}

static MAY_WAIT void run_apart(void *arg)
{
	struct attempt *attempt = arg;

	CORE_ENTER(attempt->owner->core);
	run(attempt);
	if (attempt->asker)
		fiber_unpark(attempt->asker);
	else
		free(attempt);
}

static MAY_WAIT void await_end(struct core *core, struct attempt *attempt,
			       const atomic_bool *interrupted)
{
	while (!attempt->done && !*interrupted)
		fiber_park(NEVER);
	attempt->cancelled = true;
	waitq_wake_all(&attempt->changed);
	for (uint64_t deadline = clock_now() + FAREWELL;
	     !attempt->done && !core->mds_away && clock_now() < deadline;)
		fiber_park(clock_now() + FAREWELL_STEP);
}

MAY_WAIT int attempt_lock(struct lock_owner *owner, const struct caller *caller,
			  const struct lock_request *request)
{
	struct core *core = owner->core;

	if (request->interrupted && core->locks->waits >= MAX_WAITS)
		return -ENOLCK;

	struct attempt *attempt = xmalloc(sizeof(*attempt));

	*attempt = (struct attempt){ .node.key = ++core->locks->last_number,
				     .owner = owner_ref(owner),
				     .caller = *caller,
				     .span = request->span,
				     .waits = request->interrupted != NULL,
				     .file = request->file,
				     .asker = fiber_current() };
	waitq_init(&attempt->changed);
	tree_insert(&core->locks->attempts, &attempt->node);
	core->locks->count++;
	core->locks->waits += attempt->waits;
	if (request->interrupted) {
		fiber_spawn(run_apart, attempt);
		await_end(core, attempt, request->interrupted);
	} else {
		run(attempt);
	}
	if (!attempt->done) {
		attempt->file = NULL;
		attempt->asker = NULL;
		return -EINTR;
	}

	int err = attempt->err;

	free(attempt);
	return err;
}
