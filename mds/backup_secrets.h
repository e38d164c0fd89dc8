/* The wire is not encrypted, so the secrets in a backup's pages cross it sealed. */
#pragma once

#include "proto/backup.pb-c.h"

/*
 * Each changes a page whose parts are all from malloc. @under is the secret of the caller's key.
 * -EBADMSG if a key's record is malformed, and the page must then go no further.
 */
int backup_secrets_seal(Sheen__BackupPage *page, const uint8_t *under);
int backup_secrets_unseal(Sheen__BackupPage *page, const uint8_t *under);
