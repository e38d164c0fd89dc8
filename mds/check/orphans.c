#include "mds/check/orphans.h"

#include "mds/map.h"

#define CHUNK_IDS ((uint64_t)32768)
/* 256 MiB, for two billion ids. */
#define MAX_CHUNKS 65536
#define MAX_ORPHANS 65536
#define JOB_PAGE 1024
/* An object does not know how its file was striped. This is the default. */
#define GUESSED_STRIPE_SIZE MIB

struct chunk {
	struct tree_node node; /* its first id */
	uint8_t bits[CHUNK_IDS / 8];
};

void known_init(struct known *known, struct mds *mds, uint64_t from)
{
	*known = (struct known){ .span = { from, RANGE_END }, .horizon = mds->super->next_id };
}

static struct chunk *chunk_of(struct known *known, uint64_t id)
{
	return tree_item(tree_find(&known->chunks, round_down(id, CHUNK_IDS), 0), struct chunk,
			 node);
}

static void drop_last_chunk(struct known *known)
{
	struct chunk *last = tree_item(tree_last(&known->chunks), struct chunk, node);

	known->span.end = last->node.key;
	tree_remove(&known->chunks, &last->node);
	known->count--;
	free(last);
}

void known_add_layout(struct known *known, const Sheen__Layout *layout)
{
	for (size_t i = 0; layout && i < layout->n_components; i++) {
		uint64_t id = layout->components[i]->object;
		struct chunk *chunk = chunk_of(known, id);

		if (!id || id < known->span.start || id >= known->span.end)
			continue;
		if (!chunk) {
			chunk = xcalloc(1, sizeof(*chunk));
			chunk->node.key = round_down(id, CHUNK_IDS);
			tree_insert(&known->chunks, &chunk->node);
			known->count++;
		}
		chunk->bits[id % CHUNK_IDS / 8] |= 1U << id % 8;
		if (known->count > MAX_CHUNKS)
			drop_last_chunk(known);
	}
}

void known_cleanup(struct known *known)
{
	while (known->count)
		drop_last_chunk(known);
}

static MAY_WAIT int add_jobs(struct mds *mds, struct known *known)
{
	journal_wait(&mds->journal, journal_position(&mds->journal));
	for (uint64_t id = 0; !mds->stopping; id++) {
		SCOPED(rows) struct rows rows = { 0 };
		int err = journal_scan(&mds->journal, record_key_1(TAG_JOB, id),
				       &sheen__job_record__descriptor, JOB_PAGE, &rows);

		for (size_t i = 0; i < rows.count; i++) {
			known_add_layout(known, ((Sheen__JobRecord *)rows.at[i].record)->layout);
			id = record_key_number(rows.at[i].key, 0);
		}
		if (err || rows.count < JOB_PAGE)
			return err;
	}
	return -ECANCELED;
}

struct orphan {
	struct tree_node node; /* id; shard and target */
	uint32_t shard, target;
};

/* The orphans in a span, which shrinks likewise. */
struct search {
	struct known *known;
	struct range span;
	struct tree orphans;
	size_t count;
	bool partial; /* some OST was not listed */
};

static void drop_orphan(struct search *search, struct tree_node *node)
{
	tree_remove(&search->orphans, node);
	search->count--;
	free(tree_item(node, struct orphan, node));
}

static void note_object(struct mds *mds, struct search *search, uint32_t target,
			const Sheen__ObjectId *id)
{
	const struct chunk *chunk = chunk_of(search->known, id->id);
	uint64_t subkey = (uint64_t)id->shard << 32 | target, serial = volume_number(0, id->id);

	if (id->id < search->span.start || id->id >= search->span.end ||
	    (chunk && chunk->bits[id->id % CHUNK_IDS / 8] & 1U << id->id % 8) ||
	    (serial >= search->known->horizon && serial < mds->super->next_id) ||
	    tree_find(&search->orphans, id->id, subkey))
		return;

	struct orphan *orphan = xmalloc(sizeof(*orphan));

	*orphan = (struct orphan){ { .key = id->id, .subkey = subkey }, id->shard, target };
	tree_insert(&search->orphans, &orphan->node);
	if (++search->count <= MAX_ORPHANS)
		return;
	search->span.end = max_u64(tree_last(&search->orphans)->key, search->span.start + 1);
	while (search->count > MAX_ORPHANS ||
	       (search->count && tree_last(&search->orphans)->key >= search->span.end))
		drop_orphan(search, tree_last(&search->orphans));
}

static MAY_WAIT void list_target(struct check *check, uint32_t target, void *arg)
{
	Sheen__ListObjects request = SHEEN__LIST_OBJECTS__INIT;
	Sheen__ObjectId from = SHEEN__OBJECT_ID__INIT;
	struct search *search = arg;

	request.from = &from;
	for (from.id = search->span.start; from.id < search->span.end;) {
		SCOPED(message) Sheen__ListObjectsReply *page = NULL;

		if (!check->go_on(check) || probes_list(check, target, &request, &page)) {
			search->partial = true;
			return;
		}
		for (size_t i = 0; i < page->n_objects; i++)
			if (page->objects[i]->object)
				note_object(check->mds, search, target, page->objects[i]->object);
		if (!page->next || page->next->id < from.id ||
		    (page->next->id == from.id && page->next->shard <= from.shard))
			return;
		from.id = page->next->id;
		from.shard = page->next->shard;
	}
}

/* 0 if none has been replaced. */
static uint32_t find_replaced_target(struct mds *mds)
{
	for (struct tree_node *node = tree_first(&mds->osts); node; node = tree_next(node))
		if (tree_item(node, struct ost, node)->record->target->replaced)
			return node->key;
	return 0;
}

/*
 * Makes one file of the shards of one id. One that is absent was never written, and stays a hole;
 * unless an OST has been lost, for it may have lain there.
 */
static MAY_WAIT int adopt(struct check *check, struct probes *shards, uint64_t *ino)
{
	Sheen__Component component = SHEEN__COMPONENT__INIT;
	uint8_t written[STRIPE_MAX_COUNT / 8 + 1] = { 0 };
	uint32_t targets[STRIPE_MAX_COUNT] = { 0 };
	struct striping striping = { 0, STRIPE_EOF, GUESSED_STRIPE_SIZE, 0 };
	SCOPED(heap) Sheen__ObjectUsage *counts = xcalloc(shards->count, sizeof(*counts));
	SCOPED(heap) Sheen__ObjectId *ids = xcalloc(shards->count, sizeof(*ids));
	uint64_t size = 0;

	probes_look_up(check, shards);
	for (const struct probe *shard = shards->at; shard < shards->at + shards->count; shard++) {
		if (!shard->answered)
			return -EHOSTDOWN;
		if (shard->damaged || shard->shard >= STRIPE_MAX_COUNT || targets[shard->shard])
			return -EUCLEAN;
		targets[shard->shard] = shard->target;
		striping.count = max_u64(striping.count, shard->shard + 1);
	}
	for (size_t i = 0; i < shards->count; i++) {
		const struct probe *shard = &shards->at[i];

		if (shard->offset >
		    stripe_object_size(&striping, shard->shard, STRIPE_MAX_FILE_SIZE))
			return -EUCLEAN;
		if (shard->offset)
			size = max_u64(
				size,
				stripe_file_offset(&striping, shard->shard, shard->offset - 1) + 1);
		sheen__object_id__init(&ids[i]);
		ids[i].id = shard->object;
		ids[i].shard = shard->shard;
		sheen__object_usage__init(&counts[i]);
		counts[i].object = &ids[i];
		counts[i].blocks = shard->blocks;
		counts[i].stamp = shard->stamp;
	}

	uint32_t lost = find_replaced_target(check->mds);

	for (size_t i = 0; i < striping.count; i++) {
		if (targets[i])
			continue;
		targets[i] = lost ? lost : shards->at[0].target;
		if (lost)
			written[i / 8] |= 1U << i % 8;
	}
	component.end = striping.end;
	component.stripe_size = striping.size;
	component.stripe_count = (int32_t)striping.count;
	component.object = shards->at[0].object;
	component.targets = targets;
	component.n_targets = striping.count;
	component.written = (ProtobufCBinaryData){ (striping.count + 7) / 8, written };
	return lost_found_make_file(check->mds, &component, size, counts, shards->count, ino);
}

static bool is_possible(uint64_t id)
{
	return volume_number(0, id) && !ino_is_in_view(id);
}

/* Reports the orphans of the least id, and forgets them. */
static MAY_WAIT void handle_first(struct check *check, struct search *search)
{
	struct finding finding = { .kind = FINDING_ORPHAN_OBJECT };
	SCOPED(probes) struct probes shards = { 0 };
	struct tree_node *node = tree_first(&search->orphans);
	uint64_t id = node->key;
	int err = 0;

	do {
		const struct orphan *orphan = tree_item(node, struct orphan, node);

		finding.target = shards.count ? 0 : orphan->target;
		probes_add(&shards, (struct probe){ .object = id,
						    .shard = orphan->shard,
						    .target = orphan->target });
		drop_orphan(search, node);
		node = tree_first(&search->orphans);
	} while (node && node->key == id);
	if (!check->go_on(check))
		return;

	/* A stripe that was left behind would then seem to have its file. */
	if (check->repair && search->partial)
		err = -EHOSTDOWN;
	else if (check->repair)
		err = is_possible(id) ? adopt(check, &shards, &finding.ino) : -EUCLEAN;
	finding.repaired = check->repair && !err;
	check_report(check, finding, "object %" PRIu64 ", in %zu stripe%s, belongs to no file%s",
		     id, shards.count, shards.count == 1 ? "" : "s", lost_found_excuse(err));
}

/* Metadata that is older than the OSTs would give their objects' ids out again. */
static void pass_ids(struct mds *mds, struct search *search)
{
	for (struct tree_node *node = tree_first(&search->orphans); node; node = tree_next(node)) {
		uint64_t serial = volume_number(0, node->key);

		if (!is_possible(node->key))
			continue;
		if (serial >= mds->super->next_id)
			mds_new_ids(mds, serial + 1 - mds->super->next_id);
		mds->super->last_volume = max_u64(mds->super->last_volume, volume_of(node->key));
		mds_save_superblock(mds);
	}
}

MAY_WAIT void orphans_check(struct check *check, struct known *known)
{
	if (check->blind || add_jobs(check->mds, known)) {
		check_report(check, (struct finding){ .kind = FINDING_UNCHECKED },
			     "orphan objects were not looked for, since metadata cannot be read");
		known->span.end = RANGE_END;
		return;
	}
	for (uint64_t from = known->span.start; from < known->span.end && check->go_on(check);) {
		struct search search = { .known = known, .span = { from, known->span.end } };

		probes_each_target(check, list_target, &search);
		if (check->repair)
			pass_ids(check->mds, &search);
		if (check->repair && !search.partial && search.span.end == RANGE_END) {
			check->mds->super->volumes_unsure = false;
			mds_save_superblock(check->mds);
		}
		while (search.count)
			handle_first(check, &search);
		from = search.span.end;
	}
}
