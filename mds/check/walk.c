#include "mds/check/check.h"

/* A page ends after so many keys, so that a large directory does not hold it up. */
#define PAGE_KEYS 8192
/* Past damage, so many pages of numbers are tried one by one before the steps grow. */
#define PATIENT_PAGES 64

struct page {
	struct walk *walk;
	bool has_inode[WALK_PAGE];
	size_t keys;
	bool full;
};

void census_note(struct census *census, uint64_t ino, bool born)
{
	if (ino < census->counted_to)
		census->count += born ? 1 : -1;
	else
		ranges_add(born ? &census->born : &census->died, (struct range){ ino, ino + 1 });
}

void census_cleanup(struct census *census)
{
	ranges_cleanup(&census->born);
	ranges_cleanup(&census->died);
}

/* The scan has seen every earlier change, and any of the later ones. No number is born twice. */
static void count_page(struct census *census, const struct page *page)
{
	struct range numbers = { census->counted_to, page->walk->next };
	SCOPED(ranges) struct ranges living = { 0 };

	ranges_add_from(&living, &census->born, numbers);
	for (size_t i = 0; i < page->walk->count; i++)
		if (page->has_inode[i])
			ranges_add(&living,
				   (struct range){ page->walk->inos[i], page->walk->inos[i] + 1 });
	for (size_t i = 0; i < census->died.count; i++)
		ranges_remove(&living, census->died.at[i]);
	for (size_t i = 0; i < living.count; i++)
		census->count += living.at[i].end - living.at[i].start;
	census->counted_to = numbers.end;
}

static int note_key(void *arg, struct slice key, struct slice value)
{
	struct page *page = arg;
	struct walk *walk = page->walk;
	uint64_t ino;

	if (key.size < RECORD_KEY_PREFIX)
		return 0;
	memcpy(&ino, key.data, sizeof(ino));
	ino = be64toh(ino);
	if (!walk->count || walk->inos[walk->count - 1] != ino)
		walk->inos[walk->count++] = ino;
	page->has_inode[walk->count - 1] |= ((const uint8_t *)key.data)[sizeof(ino)] == TAG_INODE;
	page->full = walk->count == WALK_PAGE || ++page->keys == PAGE_KEYS;
	return page->full;
}

/* A scan cannot pass a damaged block, but the inodes behind it can still be asked for by number. */
static MAY_WAIT void grope(struct check *check, struct walk *walk)
{
	struct mds *mds = check->mds;
	uint32_t volume = volume_of(walk->next);
	uint64_t limit = volume_number(volume, mds->super->next_id);
	uint64_t end = min_u64(walk->next + WALK_PAGE, limit);

	if (!check->blind)
		check_report(check, (struct finding){ .kind = FINDING_UNREADABLE },
			     "the MDT's store is damaged, from inode %" PRIu64 " on", walk->next);
	check->blind = true;
	for (; walk->next < end && !mds->stopping; walk->next++) {
		struct inode *inode;

		if (ino_is_shelf(walk->next) || inode_get(mds, walk->next, &inode))
			continue;
		walk->inos[walk->count++] = walk->next;
		inode_put(mds, inode);
	}
	walk->failures = walk->count ? 0 : walk->failures + 1;
	if (walk->failures > PATIENT_PAGES)
		walk->next += (uint64_t)WALK_PAGE << min_u64(walk->failures - PATIENT_PAGES, 48);
	if (walk->next < limit)
		return;
	walk->next = volume < mds->super->last_volume ? volume_root(volume + 1) : RANGE_END;
	walk->failures = 0;
}

MAY_WAIT void walk_next(struct check *check, struct walk *walk, struct census *census)
{
	struct journal *journal = &check->mds->journal;
	struct record_key from = record_key(walk->next, 0), to = record_key(RANGE_END, 0);
	struct page page = { .walk = walk };

	if (census)
		census_cleanup(census);
	journal_wait(journal, journal_position(journal));
	walk->count = 0;

	int err = journal->store->scan(journal->store, record_key_slice(&from),
				       record_key_slice(&to), note_key, &page);

	if (err && !walk->count) {
		grope(check, walk);
		return;
	}
	walk->failures = 0;
	walk->next = err || page.full ? walk->inos[walk->count - 1] + 1 : RANGE_END;
	if (census)
		count_page(census, &page);
}
