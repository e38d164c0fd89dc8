/* Keys, and the private files that hold them. The calls that use a file block the thread. */
#pragma once

#include "lnet/secret.h"

#define KEY_ID_SIZE 16
#define KEY_SECRET_SIZE SECRET_SIZE
/* How a key_number is shown. */
#define KEY_NUMBER_FORMAT "%016" PRIx64

enum key_role {
	KEY_ADMIN,
	KEY_SERVER,
	KEY_CLIENT,
	/* No key has these two. */
	KEY_MDS, /* of the ticket that the MDS writes for itself */
	KEY_NONE /* of the listener of a connection, as the dialer sees it */
};

struct key {
	uint8_t id[KEY_ID_SIZE]; /* public: it names the key in a handshake */
	uint8_t secret[KEY_SECRET_SIZE];
	enum key_role role; /* a hint: what counts is the MDS's record */
};

void key_generate(struct key *key, enum key_role role);
/* The start of a key's id, by which people and servers refer to it. Not 0 for a generated key. */
uint64_t key_number(const uint8_t *id);
/* "admin", "server" or "client"; otherwise "unknown". */
const char *key_role_name(unsigned role);

/* -EEXIST if @path is taken. */
int key_check_absent(const char *path, struct error *error);
/* Writes a new file of mode 0600, durably. -EEXIST if there is one. */
int key_save(const struct key *key, const char *path, struct error *error);
/* Generates an admin key, and saves it. */
int key_create(struct key *key, const char *path, struct error *error);
/* Warns on stderr if others may read the file, unless @error is NULL. */
int key_load(struct key *key, const char *path, struct error *error);
/* /etc/sheen/FSNAME.key. The caller frees it. */
char *key_default_path(const char *fsname);
