#include "mds/audit.h"

#include <stdarg.h>

#include "common/text.h"
#include "mds/path.h"
#include "mds/room.h"
#include "proto/protection.h"

#define MAX_DETAIL 1024
#define MAX_SOURCE_NAME 256
#define MAX_JOB 64
/* What a record's key and framing count for. */
#define RECORD_OVERHEAD 32
#define TRIMMED_AT_ONCE 64
#define TRIM_INTERVAL (200 * MSEC)

/* The newest record. It takes more events until its batch is sealed. */
struct audit {
	Sheen__AuditRecord record;
	size_t capacity;
	uint64_t first, batch;
	/* Of its last event. */
	uint64_t client, key;
	char *nid;
};

struct audit *audit_create(void)
{
	struct audit *audit = xcalloc(1, sizeof(*audit));

	sheen__audit_record__init(&audit->record);
	return audit;
}

void audit_destroy(struct audit *audit)
{
	free(audit->record.events.data);
	free(audit->nid);
	free(audit);
}

static void begin_record(struct mds *mds)
{
	struct audit *audit = mds->audit;
	uint64_t batch = mds->journal.sealed + 1;

	if (audit->batch == batch && mds->super->audit_next % AUDIT_SPAN)
		return;
	if (audit->batch == batch)
		journal_put(&mds->journal, record_key_1(TAG_AUDIT, audit->first),
			    &audit->record.base);
	audit->batch = batch;
	audit->first = mds->super->audit_next;
	audit->record.events.len = 0;
	mds->super->audit_bytes += RECORD_OVERHEAD;
}

/* Tells whether the record's last event has another. */
static bool take_source(struct audit *audit, const Sheen__AuditSource *source)
{
	if (audit->record.events.len && audit->client == source->client &&
	    audit->key == source->key && !strcmp(audit->nid, source->nid))
		return false;
	free(audit->nid);
	audit->nid = xstrdup(source->nid);
	audit->client = source->client;
	audit->key = source->key;
	return true;
}

static void append(struct mds *mds, Sheen__AuditEvent *event)
{
	struct audit *audit = mds->audit;
	ProtobufCBinaryData *packed = &audit->record.events;
	Sheen__AuditEvents one = SHEEN__AUDIT_EVENTS__INIT;

	one.events = &event;
	one.n_events = 1;

	size_t size = sheen__audit_events__get_packed_size(&one);

	if (packed->len + size > audit->capacity) {
		audit->capacity = 2 * (packed->len + size);
		packed->data = xrealloc(packed->data, audit->capacity);
	}
	packed->len += sheen__audit_events__pack(&one, packed->data + packed->len);
	journal_put_live(&mds->journal, record_key_1(TAG_AUDIT, audit->first), &audit->record.base);
	mds->super->audit_next++;
	mds->super->audit_bytes += size;
	mds_save_superblock(mds);
}

static void note(struct txn *txn, const char *action, Sheen__AuditEvent event)
{
	Sheen__AuditSource source = SHEEN__AUDIT_SOURCE__INIT;
	char name[MAX_SOURCE_NAME + 1], job[MAX_JOB + 1] = "";

	begin_record(txn->mds);
	source.client = txn->session ? txn->session->node.key : 0;
	source.nid = (char *)lnet_conn_name(txn->request->conn);
	source.key = txn->request->who->key;
	if (take_source(txn->mds->audit, &source)) {
		snprintf(name, sizeof(name), "%s", txn->session ? txn->session->record->name : "");
		source.name = name;
		event.source = &source;
	}
	if (txn->context->job)
		memcpy(job, txn->context->job, strnlen(txn->context->job, MAX_JOB));
	event.time = clock_wall();
	event.uid = txn->context->uid;
	event.gid = txn->context->gid;
	event.job = job;
	event.action = (char *)action;
	append(txn->mds, &event);
}

static void path_cleanup(Sheen__AuditPath *path)
{
	free(path->text);
}

static Sheen__AuditPath path_to(struct mds *mds, uint64_t ino, const ProtobufCBinaryData *name)
{
	Sheen__AuditPath path = SHEEN__AUDIT_PATH__INIT;

	path.text = path_in_memory(mds, &ino, name);
	path.start = ino == INODE_ROOT ? 0 : ino;
	return path;
}

void audit_name(struct txn *txn, const char *action, const struct inode *inode,
		const struct name *name, const struct name *to)
{
	Sheen__AuditEvent event = SHEEN__AUDIT_EVENT__INIT;

	if (!txn->mds->settings->mds_audit_size)
		return;

	SCOPED(path) Sheen__AuditPath path = path_to(txn->mds, name->parent, &name->text);
	SCOPED(path) Sheen__AuditPath new_path = { 0 };

	if (to)
		new_path = path_to(txn->mds, to->parent, &to->text);
	event.ino = inode->node.key;
	event.path = &path;
	event.new_path = to ? &new_path : NULL;
	note(txn, action, event);
}

void audit_setting(struct txn *txn, const char *action, const struct inode *inode,
		   const char *format, ...)
{
	Sheen__AuditEvent event = SHEEN__AUDIT_EVENT__INIT;
	SCOPED(path) Sheen__AuditPath path = { 0 };
	char detail[MAX_DETAIL + 1];
	va_list arguments;

	if (!txn->mds->settings->mds_audit_size)
		return;
	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	if (inode) {
		path = path_to(txn->mds, inode->node.key, NULL);
		event.ino = inode->node.key;
		event.path = &path;
	}
	event.detail = detail;
	note(txn, action, event);
}

/* As flags, of which some carry over from the component before. */
static void print_component(FILE *out, const Sheen__Layout *layout, size_t index)
{
	const Sheen__Component *component = layout->components[index];
	const Sheen__Component *before = index ? layout->components[index - 1] : NULL;

	if (layout->n_components > 1)
		fprintf(out, " -E %s",
			component->end == STRIPE_EOF ? "-1" : text_exact_size(component->end).text);
	if (component_is_coded(component))
		fprintf(out, " --ec %" PRIu32 "+%" PRIu32, component->ec_data,
			component->ec_parity);
	else
		fprintf(out, " -c %" PRId32, component->stripe_count);
	fprintf(out, " -S %s", text_exact_size(component->stripe_size).text);
	if (component->copies ||
	    (before && component_is_protected(before) && !component_is_protected(component)))
		fprintf(out, " -N %" PRIu32, component_copies(component));
	if (component->pool[0] || (before && before->pool[0]))
		fprintf(out, " -p %s", component->pool[0] ? component->pool : "none");
	for (size_t i = 0; i < component->n_indexes; i++)
		fprintf(out, "%s%" PRIu32,
			i			   ? ","
			: component->n_indexes > 1 ? " -o "
						   : " -i ",
			component->indexes[i]);
}

/* They start with a space. */
struct flags {
	char text[MAX_DETAIL + 2];
};

static struct flags flags_of(const Sheen__Layout *layout)
{
	struct flags flags = { " -d" };
	FILE *out = layout ? fmemopen(flags.text, sizeof(flags.text) - 1, "w") : NULL;

	for (size_t i = 0; out && i < layout->n_components; i++)
		print_component(out, layout, i);
	if (out)
		fclose(out);
	return flags;
}

void audit_layout(struct txn *txn, const char *action, const struct inode *inode,
		  const Sheen__Layout *layout)
{
	audit_setting(txn, action, inode, "%s", flags_of(layout).text + 1);
}

/* For what the MDS does by itself. It takes @path over. */
static void note_own(struct mds *mds, const char *who, const char *rule, const char *action,
		     const struct inode *inode, Sheen__AuditPath path, const char *detail)
{
	Sheen__AuditSource source = SHEEN__AUDIT_SOURCE__INIT;
	Sheen__AuditEvent event = SHEEN__AUDIT_EVENT__INIT;

	begin_record(mds);
	source.nid = (char *)who;
	event.source = take_source(mds->audit, &source) ? &source : NULL;
	event.time = clock_wall();
	event.job = (char *)rule;
	event.action = (char *)action;
	event.ino = inode ? inode->node.key : 0;
	event.path = inode ? &path : NULL;
	event.detail = (char *)detail;
	append(mds, &event);
	path_cleanup(&path);
}

void audit_purge(struct mds *mds, const char *rule, const struct inode *inode,
		 const Sheen__Link *link)
{
	if (mds->settings->mds_audit_size)
		note_own(mds, "policy", rule, "purge", inode,
			 path_to(mds, link->parent, &link->name), rule);
}

void audit_move(struct mds *mds, const char *rule, const struct inode *inode,
		const Sheen__Layout *layout)
{
	if (mds->settings->mds_audit_size)
		note_own(mds, "policy", rule, "migrate", inode, path_to(mds, inode->node.key, NULL),
			 flags_of(layout).text + 1);
}

void audit_schedule(struct mds *mds, const char *action, const struct inode *root, const char *name)
{
	if (mds->settings->mds_audit_size)
		note_own(mds, "schedule", "", action, root, path_to(mds, root->node.key, NULL),
			 name);
}

void audit_drain(struct mds *mds, uint32_t index, const char *reason)
{
	SCOPED(heap) char *detail = xasprintf("%" PRIu32 ": %s", index, reason);

	if (mds->settings->mds_audit_size)
		note_own(mds, "drives", "", "ost drain", NULL, (Sheen__AuditPath){ 0 }, detail);
}

/* Removals are logged while the MDT is full, so all of the log must fit its reserve. */
static bool is_too_large(const struct mds *mds)
{
	uint64_t share = mds->room->reserve ? mds->room->reserve / 4 : UINT64_MAX;

	return mds->super->audit_bytes > min_u64(mds->settings->mds_audit_size, share);
}

struct oldest {
	uint64_t numbers[TRIMMED_AT_ONCE], bytes[TRIMMED_AT_ONCE];
	size_t count;
};

/* One that is damaged has to go too. */
static int weigh_record(void *arg, struct slice key, struct slice value)
{
	SCOPED(message) Sheen__AuditRecord *record = NULL;
	struct oldest *oldest = arg;
	int err = record_unpack(&sheen__audit_record__descriptor, value.data, value.size, &record);

	oldest->numbers[oldest->count] = record_key_number(key, 0);
	oldest->bytes[oldest->count] = RECORD_OVERHEAD + (err ? value.size : record->events.len);
	return ++oldest->count == TRIMMED_AT_ONCE;
}

/* Tells whether it has dropped any. */
static MAY_WAIT bool drop_oldest(struct mds *mds)
{
	Sheen__Superblock *super = mds->super;
	struct store *store = mds->journal.store;
	struct record_key from = record_key_1(TAG_AUDIT, super->audit_first);
	struct record_key to = record_key_1(TAG_AUDIT, UINT64_MAX);
	struct oldest oldest = { .count = 0 };

	store->scan(store, record_key_slice(&from), record_key_slice(&to), weigh_record, &oldest);
	for (size_t i = 0; i < oldest.count && is_too_large(mds); i++) {
		journal_delete(&mds->journal, record_key_1(TAG_AUDIT, oldest.numbers[i]));
		room_note_freed(mds, oldest.bytes[i]);
		super->audit_first = oldest.numbers[i] + 1;
		super->audit_bytes -= min_u64(super->audit_bytes, oldest.bytes[i]);
		mds_save_superblock(mds);
	}
	return oldest.count;
}

MAY_WAIT void audit_trim(struct mds *mds, uint64_t unused)
{
	while (mds_pause(mds, TRIM_INTERVAL))
		while (!mds->stopping && is_too_large(mds) && drop_oldest(mds))
			fiber_yield();
}
