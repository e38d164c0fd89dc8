#include "mds/params.h"

#include "lnet/follower.h"
#include "mds/audit.h"
#include "mds/web/web.h"

struct params {
	Sheen__Params *kept;
	struct follower follower;
};

MAY_WAIT int params_load(struct mds *mds)
{
	struct params *params = mds->params = xcalloc(1, sizeof(*params));
	Sheen__Params none = SHEEN__PARAMS__INIT;
	int err = journal_get(&mds->journal, record_key(0, TAG_PARAMS), &sheen__params__descriptor,
			      &params->kept);

	if (err == -ENOENT)
		params->kept = message_copy(&none.base);
	else if (err)
		return err;
	follower_init(&params->follower, mds->settings, "mds");
	follower_begin(&params->follower, params->kept);
	return 0;
}

void params_free(struct mds *mds)
{
	if (mds->params)
		message_free(mds->params->kept);
	free(mds->params);
}

const Sheen__Params *params_kept(const struct mds *mds)
{
	return mds->params->kept;
}

static Sheen__Params *params_for(const struct mds *mds, enum key_role role)
{
	const Sheen__Params *kept = params_kept(mds);
	SCOPED(heap) Sheen__Param **chosen = xcalloc(kept->n_params + 1, sizeof(void *));
	Sheen__Params params = SHEEN__PARAMS__INIT;

	params.stamp = kept->stamp;
	params.params = chosen;
	for (size_t i = 0; i < kept->n_params; i++) {
		int index = settings_find_name(kept->params[i]->name, NULL);

		if (role == KEY_ADMIN ||
		    (index >= 0 && follower_reads(role == KEY_SERVER ? "oss" : "client", index)))
			chosen[params.n_params++] = kept->params[i];
	}
	return message_copy(&params.base);
}

Sheen__Params *params_since(const struct mds *mds, enum key_role role, uint64_t stamp)
{
	return stamp == params_kept(mds)->stamp ? NULL : params_for(mds, role);
}

MAY_WAIT int mds_get_params(struct txn *txn, const void *message)
{
	const struct identity *who = txn->request->who;

	txn->reply = params_for(txn->mds, who->volume ? KEY_CLIENT : who->role);
	txn_await_journal(txn);
	return 0;
}

/* @value is NULL for a reset. */
static int check_change(const char *name, const char *value, bool *named, struct error *error)
{
	int index = settings_find_name(name, error);
	struct settings trial;

	if (index < 0)
		return -EINVAL;
	if (settings_table[index].scope == SETTING_HOST)
		return error_set(error, -EINVAL,
				 "%s belongs to each host; put it in " SETTINGS_DEFAULT_FILE
				 " there, or in a mount option",
				 name);
	if (named[index])
		return error_set(error, -EINVAL, "%s is named twice; keep one", name);
	named[index] = true;
	if (!value)
		return 0;
	return settings_set(&trial, index, value, error) ?: web_check_setting(index, value, error);
}

MAY_WAIT int mds_set_params(struct txn *txn, const void *message)
{
	const Sheen__SetParams *in = message;
	struct params *params = txn->mds->params;
	struct error *error = txn->request->error;
	bool named[SETTING_COUNT] = { 0 };
	int err = 0;

	for (size_t i = 0; !err && i < in->n_set; i++)
		err = check_change(in->set[i]->name, in->set[i]->value, named, error);
	for (size_t i = 0; !err && i < in->n_unset; i++)
		err = check_change(in->unset[i], NULL, named, error);
	if (err)
		return err;

	SCOPED(message) Sheen__Params *old = params->kept;
	SCOPED(heap) Sheen__Param **listed = xcalloc(old->n_params + in->n_set + 1, sizeof(void *));
	Sheen__Params next = SHEEN__PARAMS__INIT;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;

	for (size_t i = 0; i < old->n_params; i++) {
		int index = settings_find_name(old->params[i]->name, NULL);

		if (index < 0 || !named[index])
			listed[next.n_params++] = old->params[i];
	}
	for (size_t i = 0; i < in->n_set; i++) {
		listed[next.n_params++] = in->set[i];
		audit_setting(txn, "param set", NULL, "%s=%s", in->set[i]->name, in->set[i]->value);
	}
	for (size_t i = 0; i < in->n_unset; i++)
		audit_setting(txn, "param reset", NULL, "%s", in->unset[i]);
	next.params = listed;
	/* Random, so that daemons also notice the settings of a restored backup. */
	random_bytes(&next.stamp, sizeof(next.stamp));
	next.stamp |= 1;
	journal_put(&txn->mds->journal, record_key(0, TAG_PARAMS), &next.base);
	params->kept = message_copy(&next.base);
	follower_hear(&params->follower, params->kept);
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}
