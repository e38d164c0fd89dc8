#include "oss/drive.h"

Sheen__Drive *drive_report(struct ost *ost)
{
	return NULL;
}
