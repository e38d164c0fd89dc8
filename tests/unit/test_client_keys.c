/* Real servers, and callers that keep none of a mount's rules. */
#include <sys/stat.h>

#include "common/record.h"
#include "proto/squash.h"
#include "tests/unit/support_client_holder.h"

#define USER 1001

static MAY_WAIT void revoke_key(const struct holder *holder)
{
	SCOPED(holder) struct holder *admin = holder_of(holder->site, &holder->site->config.key);
	Sheen__RevokeKey request = SHEEN__REVOKE_KEY__INIT;

	request.number = key_number(holder->key.id);
	/* On a busy machine an OST may take longer than the MDS waits. */
	for (bool told = false; !told;) {
		SCOPED(message) Sheen__RevokeKeyReply *reply = NULL;

		assert_int_equal(holder_ask(admin, admin->mds, OP_REVOKE_KEY, &request, &reply), 0);
		told = !reply->untold;
	}
}

static MAY_WAIT void fetch_issuer(struct holder *server, uint8_t *issuer)
{
	SCOPED(message) Sheen__RegisterReply *reply = NULL;
	Sheen__Register request = SHEEN__REGISTER__INIT;

	request.fsname = "sheen";
	request.uuid = (ProtobufCBinaryData){ KEY_ID_SIZE, server->key.id };
	request.index = 9;
	request.check_only = true;
	assert_int_equal(holder_ask(server, server->mds, OP_REGISTER, &request, &reply), 0);
	assert_int_equal(secret_unseal(server->key.secret, reply->issuer, issuer), 0);
}

static MAY_WAIT int claim(struct holder *holder, bool owned)
{
	Sheen__Holding holding = SHEEN__HOLDING__INIT, *holdings = &holding;
	Sheen__Reclaim request = SHEEN__RECLAIM__INIT;
	uint64_t range[] = { 0, 1 };

	holding.owned = owned;
	holding.writable = range;
	holding.n_writable = owned ? 0 : ARRAY_SIZE(range);
	request.holdings = &holdings;
	request.n_holdings = 1;
	return holder_ask(holder, holder->mds, OP_RECLAIM, &request, NULL);
}

static MAY_WAIT void leave(struct holder *holder)
{
	assert_int_equal(holder_ask_blank(holder, holder->mds, OP_UNMOUNT), 0);
}

LOOP_TEST(a_wrong_key_is_refused_by_both)
{
	const struct site *site = state;
	struct key keys[] = { site->config.key, site->config.key };

	keys[0].secret[0] ^= 1;
	keys[1].id[KEY_ID_SIZE - 1] ^= 1;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		SCOPED(holder) struct holder *stranger = holder_of(site, &keys[i]);
		struct credential credential;

		credential_of_key(&credential, &keys[i]);
		holder_dial_ost(stranger, &credential);
		assert_int_equal(holder_ask_blank(stranger, stranger->mds, OP_STATUS),
				 -EKEYREJECTED);
		assert_int_equal(holder_ask_space(stranger), -EKEYREJECTED);
	}
}

LOOP_TEST(each_role_makes_only_its_own_calls)
{
	static const enum opcode for_admins[] = {
		OP_ADD_KEY,	  OP_LIST_KEYS,	   OP_REVOKE_KEY, OP_LIST_CLIENTS, OP_EVICT,
		OP_FSCK,	  OP_SCRUB,	   OP_BACKUP,	  OP_CHANGE_POOL,  OP_READ_AUDIT,
		OP_CHANGE_VOLUME, OP_LIST_VOLUMES, OP_SNAPSHOTS,  OP_POLICY,	   OP_RUN_POLICY
	};
	SCOPED(holder) struct holder *client = new_client(state);
	SCOPED(holder)
	struct holder *server = new_holder(state, (struct identity){ .role = KEY_SERVER });

	for (size_t i = 0; i < ARRAY_SIZE(for_admins); i++) {
		assert_int_equal(holder_ask_blank(client, client->mds, for_admins[i]), -EPERM);
		assert_int_equal(holder_ask_blank(server, server->mds, for_admins[i]), -EPERM);
	}
	assert_int_equal(holder_ask_blank(client, client->mds, OP_REGISTER), -EPERM);
	assert_int_equal(holder_ask_blank(server, server->mds, OP_STATUS), 0);
	assert_int_equal(holder_ask_blank(server, server->mds, OP_MOUNT), -EPERM);
	assert_int_equal(holder_ask_blank(server, server->mds, OP_LOOKUP), -EPERM);
}

LOOP_TEST(an_ost_serves_clients_by_ticket_and_cuts_only_for_the_mds)
{
	const struct site *site = state;
	SCOPED(holder)
	struct holder *admin = new_holder(site, (struct identity){ .role = KEY_ADMIN });
	struct credential credential;

	assert_int_equal(holder_ask_space(admin), 0);
	assert_int_equal(holder_ask_blank(admin, admin->ost, OP_CUT), -EPERM);
	assert_int_equal(holder_ask_blank(admin, admin->ost, OP_LIST_OBJECTS), -EPERM);
	assert_int_equal(holder_ask_blank(admin, admin->ost, OP_VERIFY), -EPERM);

	credential_of_key(&credential, &admin->key);
	holder_dial_ost(admin, &credential);
	assert_int_equal(holder_ask_space(admin), -EKEYREJECTED);

	/* The key with which the OST itself is served. */
	credential_of_key(&credential, &site->config.key);
	holder_dial_ost(admin, &credential);
	admin->context.client = 0;
	assert_int_equal(holder_ask_space(admin), 0);
	assert_int_equal(holder_ask_blank(admin, admin->ost, OP_READ), -EPERM);
	assert_int_equal(holder_ask_blank(admin, admin->ost, OP_WRITE), -EPERM);
	assert_int_equal(holder_ask_blank(admin, admin->ost, OP_CUT), -EPERM);
}

LOOP_TEST(a_session_is_only_for_the_key_that_made_it)
{
	SCOPED(holder) struct holder *victim = new_client(state);
	SCOPED(holder) struct holder *other = new_client(state);
	uint64_t ids[] = { victim->context.client, 0 };

	assert_int_not_equal(other->context.client, victim->context.client);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		other->context.client = ids[i];
		assert_int_equal(holder_ask_blank(other, other->mds, OP_RENEW), -ESHUTDOWN);
		assert_int_equal(holder_ask_blank(other, other->mds, OP_UNMOUNT), -ESHUTDOWN);
		assert_int_equal(holder_ask_blank(other, other->ost, OP_READ), -ESHUTDOWN);
		assert_int_equal(holder_ask_blank(other, other->ost, OP_WRITE), -ESHUTDOWN);
	}
	assert_int_equal(holder_ask_blank(victim, victim->mds, OP_RENEW), 0);
}

LOOP_TEST(a_read_only_key_changes_nothing_on_either)
{
	static const enum opcode changes[] = {
		OP_CREATE,     OP_REMOVE, OP_LINK,	OP_RENAME,   OP_SETATTR,    OP_SET_XATTR,
		OP_SET_LAYOUT, OP_EXTEND, OP_COMMIT,	OP_TRUNCATE, OP_PUNCH,	    OP_LOG,
		OP_RESERVE,    OP_ACCESS, OP_MAKE_ROOM, OP_OWN,	     OP_COMMIT_MANY
	};
	SCOPED(holder) struct holder *writer = new_client(state);
	SCOPED(holder)
	struct holder *reader =
		new_holder(state, (struct identity){ KEY_CLIENT, .read_only = true });
	uint64_t file = holder_make(writer, INODE_ROOT, "read-only", S_IFREG | 0666);

	leave(writer);
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
		assert_int_equal(holder_ask_blank(reader, reader->mds, changes[i]), -EROFS);
	assert_int_equal(holder_acquire(reader, file, true), -EROFS);
	assert_int_equal(holder_acquire(reader, file, false), 0);
	assert_int_equal(claim(reader, false), -EROFS);
	assert_int_equal(claim(reader, true), -EROFS);
	assert_int_equal(holder_ask_blank(reader, reader->ost, OP_WRITE), -EROFS);
	assert_int_equal(holder_ask_space(reader), 0);
	leave(reader);
}

static MAY_WAIT int set_owner(struct holder *holder, uint64_t ino, int uid, int gid, int mode)
{
	Sheen__Setattr request = SHEEN__SETATTR__INIT;

	request.ino = ino;
	request.set_uid = uid >= 0;
	request.set_gid = gid >= 0;
	request.set_mode = mode >= 0;
	request.uid = uid;
	request.gid = gid;
	request.mode = mode;
	return holder_ask(holder, holder->mds, OP_SETATTR, &request, NULL);
}

static MAY_WAIT int set_xattr(struct holder *holder, uint64_t ino, const char *name)
{
	Sheen__SetXattr request = SHEEN__SET_XATTR__INIT;

	request.ino = ino;
	request.name = xattrs_name(name);
	return holder_ask(holder, holder->mds, OP_SET_XATTR, &request, NULL);
}

static MAY_WAIT int rename_in(struct holder *holder, uint64_t dir, const char *from, const char *to)
{
	Sheen__Rename request = SHEEN__RENAME__INIT;

	request.parent = request.new_parent = dir;
	request.name = xattrs_name(from);
	request.new_name = xattrs_name(to);
	return holder_ask(holder, holder->mds, OP_RENAME, &request, NULL);
}

static MAY_WAIT void expect_closed(struct holder *holder, uint64_t dir, uint64_t file)
{
	Sheen__Lookup lookup = SHEEN__LOOKUP__INIT;
	Sheen__Readdir list = SHEEN__READDIR__INIT;
	Sheen__Remove remove = SHEEN__REMOVE__INIT;
	Sheen__AddLink link = SHEEN__ADD_LINK__INIT;
	Sheen__SetLayout layout = SHEEN__SET_LAYOUT__INIT;

	lookup.parent = list.ino = remove.parent = link.parent = layout.ino = dir;
	lookup.name = remove.name = link.name = xattrs_name("file");
	link.ino = file;
	assert_int_equal(holder_ask(holder, holder->mds, OP_LOOKUP, &lookup, NULL), -EACCES);
	assert_int_equal(holder_ask(holder, holder->mds, OP_READDIR, &list, NULL), -EACCES);
	assert_int_equal(holder_ask(holder, holder->mds, OP_REMOVE, &remove, NULL), -EACCES);
	assert_int_equal(holder_ask(holder, holder->mds, OP_LINK, &link, NULL), -EACCES);
	assert_int_equal(holder_ask(holder, holder->mds, OP_SET_LAYOUT, &layout, NULL), -EPERM);
	assert_int_equal(holder_create(holder, dir, "new", S_IFREG, NULL), -EACCES);
	assert_int_equal(holder_acquire(holder, file, false), -EACCES);
	assert_int_equal(holder_acquire(holder, file, true), -EACCES);
	assert_int_equal(set_owner(holder, file, -1, -1, 0666), -EPERM);
	assert_int_equal(set_owner(holder, file, USER, -1, -1), -EPERM);
	assert_int_equal(set_xattr(holder, file, "user.a"), -EACCES);
	assert_int_equal(set_xattr(holder, file, ACL_ACCESS_NAME), -EPERM);
}

LOOP_TEST(the_mds_refuses_a_squashed_key_what_only_root_could_do)
{
	SCOPED(holder) struct holder *root = new_client(state);
	SCOPED(holder)
	struct holder *liar =
		new_holder(state, (struct identity){ KEY_CLIENT, .root_squash = true });
	SCOPED(message) Sheen__InodeReply *made = NULL;
	uint64_t closed = holder_make(root, INODE_ROOT, "closed", S_IFDIR | 0770);
	uint64_t file = holder_make(root, closed, "file", S_IFREG | 0660);
	uint64_t sticky = holder_make(root, INODE_ROOT, "sticky", S_IFDIR | 01777);

	holder_make(root, sticky, "root's", S_IFREG | 0666);
	leave(root);
	expect_closed(liar, closed, file);

	assert_int_equal(holder_create(liar, sticky, "mine", S_IFDIR | 0755, &made), 0);

	const Sheen__Inode *mine = made->inodes[0]->inode;

	assert_int_equal(mine->uid, SQUASH_NOBODY);
	assert_int_equal(mine->gid, SQUASH_NOBODY);
	assert_false(made->inodes[0]->grant->owned);
	assert_int_equal(set_owner(liar, mine->ino, 0, -1, -1), -EPERM);
	assert_int_equal(set_owner(liar, mine->ino, -1, 0, -1), -EPERM);
	assert_int_equal(set_owner(liar, mine->ino, -1, USER, 0700), 0);
	assert_int_equal(set_xattr(liar, mine->ino, "trusted.a"), -EPERM);
	assert_int_equal(set_xattr(liar, mine->ino, XATTRS_CAPABILITY), -EPERM);
	assert_int_equal(holder_create(liar, mine->ino, "disk", S_IFBLK, NULL), -EPERM);
	assert_int_equal(rename_in(liar, sticky, "root's", "taken"), -EPERM);
	assert_int_equal(rename_in(liar, sticky, "mine", "root's"), -EPERM);
	assert_int_equal(rename_in(liar, sticky, "mine", "moved"), 0);
	assert_int_equal(holder_ask_blank(liar, liar->mds, OP_RESERVE), -EPERM);
	assert_int_equal(holder_ask_blank(liar, liar->mds, OP_LOG), -EPERM);
	assert_int_equal(holder_ask_blank(liar, liar->mds, OP_OWN), -EPERM);
	assert_int_equal(claim(liar, true), -EPERM);
	leave(liar);
}

LOOP_TEST(a_forged_or_expired_ticket_is_refused_by_both)
{
	const struct site *site = state;
	SCOPED(holder) struct holder *client = new_client(site);
	SCOPED(holder)
	struct holder *server = new_holder(site, (struct identity){ .role = KEY_SERVER });
	struct identity who = { KEY_CLIENT, .client = client->context.client, .expires = NEVER };
	uint8_t issuer[SECRET_SIZE];
	struct credential forged, expired;

	/* Every byte is signed. */
	for (size_t i = 0; i < client->ticket.name_size; i++) {
		forged = client->ticket;
		forged.name[i] ^= 1;
		holder_dial_ost(client, &forged);
		assert_int_equal(holder_ask_space(client), -EKEYREJECTED);
	}
	forged = client->ticket;
	forged.secret[0] ^= 1;
	holder_dial_ost(client, &forged);
	assert_int_equal(holder_ask_space(client), -EKEYREJECTED);
	ticket_issue(&forged, client->key.secret, &who);
	holder_dial_ost(client, &forged);
	assert_int_equal(holder_ask_space(client), -EKEYREJECTED);

	fetch_issuer(server, issuer);
	who.expires = clock_wall() - 3600 * SEC;
	ticket_issue(&expired, issuer, &who);
	holder_dial_ost(client, &expired);
	assert_int_equal(holder_ask_space(client), -EKEYEXPIRED);

	/* The MDS takes no ticket at all. */
	const struct credential *tickets[] = { &forged, &expired, &client->ticket };

	for (size_t i = 0; i < ARRAY_SIZE(tickets); i++) {
		lnet_peer_set_credential(client->mds, tickets[i]);
		assert_int_equal(holder_ask_blank(client, client->mds, OP_RENEW), -EKEYREJECTED);
	}
}

/* The first call may still meet the connection that was ended. */
static MAY_WAIT int ask_anew(struct holder *holder, struct lnet_peer *peer, enum opcode opcode)
{
	assert_int_not_equal(holder_ask_blank(holder, peer, opcode), 0);
	return holder_ask_blank(holder, peer, opcode);
}

LOOP_TEST(a_revoked_key_is_refused_by_both_at_once)
{
	SCOPED(holder) struct holder *other = new_client(state);

	/* A client that has left is not evicted, yet it still has its ticket. */
	for (int left = 0; left < 2; left++) {
		SCOPED(holder) struct holder *client = new_client(state);

		assert_int_equal(holder_ask_space(client), 0);
		if (left)
			leave(client);
		revoke_key(client);
		assert_int_equal(ask_anew(client, client->ost, OP_READ), -EKEYREVOKED);
		assert_int_equal(ask_anew(client, client->mds, OP_STATUS), -EKEYREVOKED);
		assert_int_equal(holder_ask_space(other), 0);
	}
}

LOOP_TEST(revoking_a_server_key_voids_the_tickets_that_it_could_write)
{
	SCOPED(holder) struct holder *client = new_client(state);
	SCOPED(holder)
	struct holder *server = new_holder(state, (struct identity){ .role = KEY_SERVER });
	uint8_t issuer[SECRET_SIZE];
	struct credential forged;

	fetch_issuer(server, issuer);
	ticket_issue(&forged, issuer, &(struct identity){ KEY_MDS, .expires = NEVER });
	holder_dial_ost(client, &forged);
	assert_int_equal(holder_ask_space(client), 0);
	revoke_key(server);
	assert_int_equal(ask_anew(client, client->ost, OP_CUT), -EKEYREJECTED);
	assert_int_equal(ask_anew(server, server->mds, OP_REGISTER), -EKEYREVOKED);
	holder_join(client);
	assert_int_equal(holder_ask_space(client), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_wrong_key_is_refused_by_both),
		cmocka_unit_test(each_role_makes_only_its_own_calls),
		cmocka_unit_test(an_ost_serves_clients_by_ticket_and_cuts_only_for_the_mds),
		cmocka_unit_test(a_session_is_only_for_the_key_that_made_it),
		cmocka_unit_test(a_read_only_key_changes_nothing_on_either),
		cmocka_unit_test(the_mds_refuses_a_squashed_key_what_only_root_could_do),
		cmocka_unit_test(a_forged_or_expired_ticket_is_refused_by_both),
		cmocka_unit_test(a_revoked_key_is_refused_by_both_at_once),
		cmocka_unit_test(revoking_a_server_key_voids_the_tickets_that_it_could_write),
	};

	return cmocka_run_group_tests(tests, site_setup, site_teardown);
}
