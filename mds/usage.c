#include "mds/usage.h"

#include "common/base.h"

Sheen__Component *usage_component_of(const Sheen__Inode *inode, const Sheen__ObjectId *object)
{
	for (size_t i = 0; object && i < inode->layout->n_components; i++) {
		Sheen__Component *component = inode->layout->components[i];

		if (component->object == object->id && object->shard < component->n_targets)
			return component;
	}
	return NULL;
}

/* Takes NULL for @usage. */
static Sheen__ComponentUsage *find_counts(const Sheen__Usage *usage,
					  const Sheen__Component *component)
{
	for (size_t i = 0; usage && i < usage->n_components; i++)
		if (usage->components[i]->object == component->object)
			return usage->components[i];
	return NULL;
}

uint64_t usage_blocks(const Sheen__Inode *inode, const Sheen__Component *component, uint32_t shard)
{
	const Sheen__ComponentUsage *counts = find_counts(inode->usage, component);

	return counts && shard < counts->n_blocks ? counts->blocks[shard] : 0;
}

uint64_t usage_of_group(const Sheen__Inode *inode, const Sheen__Component *component,
			struct shard_group group)
{
	uint64_t most = 0;

	for (uint32_t i = 0; i < group.count; i++)
		most = max_u64(most, usage_blocks(inode, component, group_shard(group, i)));
	return most;
}

static void set_blocks(Sheen__Inode *inode, const Sheen__Component *component, uint32_t shard,
		       uint64_t blocks)
{
	struct shard_group group = component_group_of(component, shard);

	inode->usage->blocks -= group.need * usage_of_group(inode, component, group);
	find_counts(inode->usage, component)->blocks[shard] = blocks;
	inode->usage->blocks += group.need * usage_of_group(inode, component, group);
}

void usage_restart(Sheen__Inode *inode, const Sheen__Component *component, uint32_t shard)
{
	Sheen__ComponentUsage *counts = find_counts(inode->usage, component);

	component->written.data[shard / 8] &= ~(1U << shard % 8);
	if (!counts || shard >= min_u64(counts->n_blocks, counts->n_stamps))
		return;
	set_blocks(inode, component, shard, 0);
	counts->stamps[shard] = 0;
}

void usage_renumber(Sheen__Inode *inode, const Sheen__Component *component, uint64_t object)
{
	Sheen__ComponentUsage *counts = find_counts(inode->usage, component);

	if (!counts)
		return;
	counts->object = object;
	for (size_t i = 0; i < counts->n_stamps; i++)
		counts->stamps[i] = 0;
}

/* Made if need be. */
static Sheen__ComponentUsage *counts_of(Sheen__Usage *usage, const Sheen__Component *component)
{
	Sheen__ComponentUsage *counts = find_counts(usage, component);

	if (counts)
		return counts;
	counts = xmalloc(sizeof(*counts));
	sheen__component_usage__init(counts);
	counts->object = component->object;
	counts->n_blocks = counts->n_stamps = component->n_targets;
	counts->blocks = xcalloc(component->n_targets, sizeof(uint64_t));
	counts->stamps = xcalloc(component->n_targets, sizeof(uint64_t));
	usage->components = xrealloc(usage->components, (usage->n_components + 1) * sizeof(void *));
	usage->components[usage->n_components++] = counts;
	return counts;
}

bool usage_apply(Sheen__Inode *inode, const Sheen__ObjectUsage *count)
{
	const Sheen__Component *component = usage_component_of(inode, count->object);

	if (!component)
		return false;
	if (!inode->usage) {
		inode->usage = xmalloc(sizeof(*inode->usage));
		sheen__usage__init(inode->usage);
	}

	Sheen__ComponentUsage *counts = counts_of(inode->usage, component);
	uint32_t shard = count->object->shard;

	if (shard >= min_u64(counts->n_blocks, counts->n_stamps) ||
	    count->stamp <= counts->stamps[shard])
		return false;
	set_blocks(inode, component, shard, count->blocks);
	counts->stamps[shard] = count->stamp;
	return true;
}

void usage_correct(Sheen__Inode *inode, const Sheen__ObjectUsage *count)
{
	const Sheen__Component *component = usage_component_of(inode, count->object);
	uint32_t shard = count->object->shard;

	if (!component)
		return;

	Sheen__ComponentUsage *counts = find_counts(inode->usage, component);

	if (counts && shard < counts->n_stamps)
		counts->stamps[shard] = 0;
	usage_note_written(inode, count);
}

void usage_note_written(Sheen__Inode *inode, const Sheen__ObjectUsage *count)
{
	const Sheen__Component *component = usage_component_of(inode, count->object);

	if (!component)
		return;
	component->written.data[count->object->shard / 8] |= 1U << count->object->shard % 8;
	usage_apply(inode, count);
}
