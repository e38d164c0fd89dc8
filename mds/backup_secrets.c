#include "mds/backup_secrets.h"

#include "common/record.h"
#include "lnet/secret.h"
#include "mds/keys.h"
#include "proto/mds_store.pb-c.h"

static int convert_key(ProtobufCBinaryData *value, const uint8_t *under, bool sealing)
{
	SCOPED(message) Sheen__KeyRecord *key = NULL;
	uint8_t bytes[SECRET_SEALED_SIZE];

	if (record_unpack(&sheen__key_record__descriptor, value->data, value->len, &key))
		return -EBADMSG;
	if (!key->secret.len)
		return 0;

	Sheen__KeyRecord changed = *key;

	changed.secret = (ProtobufCBinaryData){ SECRET_SIZE, bytes };
	if (sealing ? key->secret.len != SECRET_SIZE
		    : secret_unseal(under, key->secret, bytes) != 0)
		return -EBADMSG;
	if (sealing)
		changed.secret = secret_seal(under, key->secret.data, bytes);
	free(value->data);
	value->data = record_pack(&changed.base, &value->len);
	explicit_bzero(bytes, sizeof(bytes));
	return 0;
}

static int convert_page(Sheen__BackupPage *page, const uint8_t *under, bool sealing)
{
	struct record_key prefix = record_key(0, TAG_KEY);
	int err = 0;

	for (size_t i = 0; !err && i < page->n_records; i++) {
		Sheen__BackupRecord *record = page->records[i];

		if (record->key.len >= prefix.size &&
		    !memcmp(record->key.data, prefix.bytes, prefix.size))
			err = convert_key(&record->value, under, sealing);
	}
	return err;
}

int backup_secrets_seal(Sheen__BackupPage *page, const uint8_t *under)
{
	return convert_page(page, under, true);
}

int backup_secrets_unseal(Sheen__BackupPage *page, const uint8_t *under)
{
	return convert_page(page, under, false);
}
