#include "client-fuse/core/local.h"

#include "client-fuse/core/flush.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/promise.h"
#include "client-fuse/core/quota.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/survey.h"
#include "client-fuse/core/unborn.h"
#include "common/stripe.h"
#include "proto/attributes.h"
#include "proto/change.h"

/* A program that removes one old file is taken to go on for so long. */
#define REMOVING_TIME SEC
/* A try has waited, and is to start again. */
#define LOCAL_AGAIN 2

MAY_WAIT void local_seek_ownership(struct node *dir, const struct caller *caller)
{
	struct directory *directory = &dir->directory;
	Sheen__Getattr request = SHEEN__GETATTR__INIT;

	/* The others lose all that they have cached of it, so a larger one takes more changes. */
	if (dir->owned || !dir->record || ino_is_volume_root(dir->node.key) ||
	    ino_is_read_only(dir->node.key) || dir->core->rights.root_squash ||
	    directory->calls <
		    directory->calls_at_asking + max_u64(survey_threshold(dir), OPS_CHANGES_TO_OWN))
		return;
	directory->calls_at_asking = directory->calls;
	request.ino = dir->node.key;
	directory->taken_over = true;
	node_call(dir->core, caller, &(struct node_call){ .opcode = OP_OWN, .request = &request });
	if (dir->owned)
		survey_expect_misses(dir);
}

bool local_wants_children(const struct node *dir)
{
	return dir->owned && clock_now() < dir->directory.removing_until;
}

bool local_lacks_name(struct node *dir, ProtobufCBinaryData name, bool removing)
{
	struct node *child;

	if (!dir->owned || change_check_name(name))
		return false;
	if (removing)
		dir->directory.removing_until = clock_now() + REMOVING_TIME;
	return directory_find(dir, name, &child) == NAME_UNKNOWN ||
	       (removing && child && !child->owned && !S_ISDIR(child->record->mode));
}

/* Starts an entry. Until the caller waits, @node stays owned and the log has room. */
static MAY_WAIT int begin(struct node *node, const struct caller *caller, uint64_t cost,
			  Sheen__LogEntry *entry)
{
	int err = node->owned ? log_make_room(node->core, caller, cost) : 0;

	sheen__log_entry__init(entry);
	entry->time = clock_wall();
	if (err && err != -ENOSPC)
		return err;
	return node->owned && !err ? 0 : LOCAL_DECLINED;
}

/* Whether the name is known to be absent, or to lead to an inode that is owned. */
static bool resolve(struct node *dir, ProtobufCBinaryData name, struct node **child)
{
	*child = NULL;
	return dir->owned && dir->record->nlink && !change_check_name(name) &&
	       directory_find(dir, name, child) != NAME_UNKNOWN && (!*child || (*child)->owned);
}

/* 0 if it is paid for without a wait. */
static MAY_WAIT int pay(struct core *core, const struct expense *expense)
{
	if (quota_pay(core, expense))
		return 0;

	int err = quota_seek(core, expense, core->client);

	if (err)
		return err == -EDQUOT ? err : LOCAL_DECLINED;
	return LOCAL_AGAIN;
}

/* With an allowance on its accounts, the MDS knows to ask for the log when it adds them up. */
static MAY_WAIT int declare(const struct node *node)
{
	struct expense nothing = quota_expense(node->core, NULL, payers_of(node->record));
	int err = pay(node->core, &nothing);

	return err < 0 ? LOCAL_DECLINED : err;
}

/* Has the name lead from @old to @new, either of which may be NULL. */
static void rebind(struct node *dir, ProtobufCBinaryData name, struct node *old, struct node *new,
		   uint64_t now)
{
	if (old) {
		change_remove_name(dir->record, name, old->record);
		change_touch(old->record, now, false);
	}
	if (new) {
		change_add_name(dir->record, name, new->record);
		change_touch(new->record, now, false);
	}
	change_touch(dir->record, now, true);
	directory_set(dir, name, new, dir->core->logged + 1);
}

/* The MDS lays a file out when its entry lands. */
static Sheen__Layout *layout_with_no_objects(void)
{
	Sheen__Component whole = SHEEN__COMPONENT__INIT, *components = &whole;
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;

	whole.end = STRIPE_EOF;
	layout.components = &components;
	layout.n_components = 1;
	return message_copy(&layout.base);
}

static MAY_WAIT int try_create(struct node *dir, const struct caller *caller,
			       Sheen__Create *request, struct attributes *out)
{
	Sheen__LogEntry entry;
	struct node *taken;
	int err = begin(dir, caller, dir->owned ? log_cost_of(dir, request) : 0, &entry);

	if (err)
		return err;
	if (!resolve(dir, request->name, &taken) || taken || change_check_create(request))
		return LOCAL_DECLINED;

	struct expense expense = quota_expense(
		dir->core, caller, payers_of_new(dir->record, caller->uid, caller->gid));

	expense.amounts[MEASURE_FILES] = 1;
	err = pay(dir->core, &expense);
	if (err)
		return err;
	entry.create = request;
	entry.new_ino = volume_number(volume_of(dir->node.key), log_take_ino(dir->core));

	SCOPED(node) struct node *node = node_get(dir->core, entry.new_ino);

	node->record = change_new_record(entry.new_ino, request->mode, entry.time);
	attributes_inherit(node->record, dir->record, request, caller->uid, caller->gid);
	change_inherit_default(node->record, dir->record);
	if (S_ISREG(request->mode))
		node->record->layout = layout_with_no_objects();
	if (request->write)
		entry.target = unborn_choose(node, dir);
	lease_assume_birthright(node, request->write);
	rebind(dir, request->name, NULL, node, entry.time);
	log_add(dir->core, caller, entry, (struct node *[]){ dir, node }, 2);

	node->born = node->logged;
	node_count_lookup(node);
	node_describe(node, out);
	out->valid_for = request->write ? promise_newborn(node, out->valid_for) : 0;
	return 0;
}

MAY_WAIT int local_create(struct node *dir, const struct caller *caller, Sheen__Create *request,
			  struct attributes *out)
{
	int err;

	do
		err = try_create(dir, caller, request, out);
	while (err == LOCAL_AGAIN);
	return err;
}

static MAY_WAIT int try_remove(struct node *dir, const struct caller *caller,
			       Sheen__Remove *request)
{
	Sheen__LogEntry entry;
	struct node *victim;
	int err = begin(dir, caller, 0, &entry);

	if (err)
		return err;
	if (!resolve(dir, request->name, &victim))
		return LOCAL_DECLINED;
	err = victim ? change_check_removal(victim->record, request->directory) : -ENOENT;
	if (!err)
		err = change_check_victim(victim->record, request->victim);
	if (!err)
		err = declare(victim);
	if (err)
		return err;

	entry.remove = request;
	rebind(dir, request->name, victim, NULL, entry.time);
	log_add(dir->core, caller, entry, (struct node *[]){ dir, victim }, 2);
	node_mark_unlinked(victim);
	return 0;
}

MAY_WAIT int local_remove(struct node *dir, const struct caller *caller, Sheen__Remove *request)
{
	int err;

	do
		err = try_remove(dir, caller, request);
	while (err == LOCAL_AGAIN);
	return err;
}

static MAY_WAIT int try_rename(struct node *from, struct node *to, const struct caller *caller,
			       Sheen__Rename *request)
{
	Sheen__LogEntry entry;
	struct node *moved, *victim;
	int err = begin(from, caller, 0, &entry);

	if (err)
		return err;
	if (!resolve(from, request->name, &moved) || !resolve(to, request->new_name, &victim) ||
	    !moved || moved == victim || request->exchange || (victim && request->no_replace))
		return LOCAL_DECLINED;
	/* Only the MDS can tell that a directory does not end up under itself. */
	if (from != to && S_ISDIR(moved->record->mode))
		return LOCAL_DECLINED;
	if (volume_of(from->node.key) != volume_of(to->node.key) ||
	    (from != to && !change_project_admits(to->record, moved->record)))
		return -EXDEV;
	err = victim ? change_check_removal(victim->record, S_ISDIR(moved->record->mode)) : 0;
	if (!err)
		err = change_check_victim(victim ? victim->record : NULL, request->victim);
	if (!err)
		err = declare(victim ? victim : moved);
	if (err)
		return err;

	entry.rename = request;
	rebind(from, request->name, moved, NULL, entry.time);
	rebind(to, request->new_name, victim, moved, entry.time);
	log_add(from->core, caller, entry, (struct node *[]){ from, to, moved, victim }, 4);
	if (victim)
		node_mark_unlinked(victim);
	return 0;
}

MAY_WAIT int local_rename(struct node *from, struct node *to, const struct caller *caller,
			  Sheen__Rename *request)
{
	int err;

	do
		err = try_rename(from, to, caller, request);
	while (err == LOCAL_AGAIN);
	return err;
}

static bool changes_payers(const struct node *node, const Sheen__Setattr *request)
{
	return node->record && ((request->set_uid && request->uid != node->record->uid) ||
				(request->set_gid && request->gid != node->record->gid));
}

/* Only the MDS can tell whether the new owner has room, which root need not ask. */
static MAY_WAIT int check_transfer(const struct node *node, const struct caller *caller)
{
	int err = declare(node);

	return !err && caller->uid && !quota_is_free(node->core, volume_of(node->node.key))
		       ? LOCAL_DECLINED
		       : err;
}

static MAY_WAIT int try_setattr(struct node *node, const struct caller *caller,
				Sheen__Setattr *request, struct attributes *out)
{
	Sheen__LogEntry entry;
	int err = begin(node, caller, 0, &entry);

	if (err)
		return err;
	if (!time_is_valid(request->atime) || !time_is_valid(request->mtime))
		return -EINVAL;
	if (request->as_owner && request->owner != node->record->uid)
		return -EPERM;
	/* Their kernels must hear of a new owner. */
	if (node->directory.taken_over && (request->set_uid || request->set_gid))
		return LOCAL_DECLINED;
	err = changes_payers(node, request) ? check_transfer(node, caller) : 0;
	if (err)
		return err;
	entry.setattr = request;
	change_attributes(node->record, request, entry.time);
	change_touch(node->record, entry.time, false);
	log_add(node->core, caller, entry, &node, 1);
	node_describe(node, out);
	return 0;
}

MAY_WAIT int local_setattr(struct node *node, const struct caller *caller, Sheen__Setattr *request,
			   struct attributes *out)
{
	int err;

	do
		err = try_setattr(node, caller, request, out);
	while (err == LOCAL_AGAIN);
	/* The MDS must know all that the new owner gets. */
	if (err == LOCAL_DECLINED && changes_payers(node, request) &&
	    !quota_is_free(node->core, volume_of(node->node.key)))
		flush_node(node);
	return err;
}
