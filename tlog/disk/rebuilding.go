package disk

import (
	"os"
	"path/filepath"
)

// RebuildingDir, in a data directory, has the old table and journal until a rebuild has put a new table in place.
// A rebuild that is run again starts from there.
const RebuildingDir = AsideDir + "/rebuilding"

// EndRebuilding gives a data directory's RebuildingDir, if it has one, the dated name under which it stays.
// Whoever goes on with a sound table must call it, or a later rebuild would start from a journal that is out of date.
func EndRebuilding(root string) error {
	pending := filepath.Join(root, RebuildingDir)
	if _, err := os.Lstat(pending); err != nil {
		return nil //nolint:nilerr // A node can run without access to what has been set aside.
	}
	if err := os.Rename(pending, NewAsideName(root)); err != nil {
		return err
	}
	return SyncDirs(filepath.Join(root, AsideDir))
}
