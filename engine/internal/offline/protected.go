package offline

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/tlogfs/tlogfs/engine/internal/catalog"
	"github.com/tlogfs/tlogfs/engine/internal/logstate"
	"github.com/tlogfs/tlogfs/raftnode"
	"github.com/tlogfs/tlogfs/tlog"
	"github.com/tlogfs/tlogfs/tlog/disk"
)

// protectedDir, in the data directory, has the segments of lost logs that were under a timed protect. No node reads or deletes them.
const protectedDir = "protected"

// keepIfProtected saves the segments of a log that is about to be given up, if anything shows that it was under a timed protect.
// replayed is as far as a replay got, or nil.
func (r *recovery) keepIfProtected(entry *catalog.Entry, path string, replayed *logstate.State) error {
	log := r.stores[0].Log(entry.ID)
	if log == nil {
		return nil
	}
	saved, _ := logstate.Decode(raftnode.SavedState(log)) // A state that cannot be read shows nothing.
	protected := func(s *logstate.State) bool { return s != nil && s.Attrs.Settings.ProtectFor != 0 }
	if !protected(entry.Genesis()) && !protected(saved) && !protected(replayed) {
		return nil
	}
	kept := filepath.Join(r.dir, protectedDir)
	r.note(path, "it is protected, so the segments of log %d are kept in %s", entry.ID, kept)
	if !r.commit {
		return nil
	}
	return linkSegments(log, filepath.Join(r.dir, disk.FilesDir), kept)
}

func linkSegments(log *tlog.Log, from, to string) error {
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	for _, name := range log.SegmentNames() {
		err := os.Link(filepath.Join(from, name), filepath.Join(to, name))
		if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.Join(syncDir(to), syncDir(filepath.Dir(to)))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
