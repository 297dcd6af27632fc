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

// protectedDir, in the data directory, has the segments of logs under a timed protect that a recovery has given up or changed.
// No node reads or deletes them.
const protectedDir = "protected"

// keepSegments keeps this node's segments of a log that is about to be given up or changed.
// entry may be nil, and replayed is as far as a replay got, or nil.
func (r *recovery) keepSegments(id tlog.ID, entry *catalog.Entry, path string, replayed *logstate.State) error {
	log := r.stores[0].Log(id)
	if log == nil || !hasEntries(log) {
		return nil
	}
	saved, _ := logstate.Decode(raftnode.SavedState(log)) // A state that cannot be read shows nothing.
	protected := func(s *logstate.State) bool { return s != nil && s.Attrs.Settings.ProtectFor != 0 }
	kept := r.asideFiles()
	if entry != nil && protected(entry.Genesis()) || protected(saved) || protected(replayed) {
		kept = filepath.Join(r.dir, protectedDir)
		r.note(path, "it is protected, so the segments of log %d are kept in %s", id, kept)
	} else {
		r.note(path, "the segments of log %d are kept in %s", id, filepath.Join(r.dir, disk.AsideDir))
	}
	if !r.commit {
		return nil
	}
	return linkFiles(log.SegmentNames(), filepath.Join(r.dir, disk.FilesDir), kept)
}

// asideFiles is where this recovery keeps segments.
func (r *recovery) asideFiles() string {
	if r.aside == "" {
		r.aside = disk.NewAsideName(r.dir)
	}
	return filepath.Join(r.aside, disk.FilesDir)
}

// keepJournal copies the journal of a store that is about to be opened despite a loss, and will then be overwritten.
func (r *recovery) keepJournal() error {
	kept := r.asideFiles()
	if err := os.MkdirAll(kept, 0o700); err != nil {
		return err
	}
	for _, name := range tlog.JournalNames() {
		journal, err := os.ReadFile(filepath.Join(r.dir, disk.FilesDir, name))
		if err == nil {
			err = os.WriteFile(filepath.Join(kept, name), journal, 0o600)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil // Opening the directory syncs its file system.
}

// linkFiles durably gives those of some files that exist a name in another directory too. It replaces no file there.
func linkFiles(names []string, from, to string) error {
	if err := os.MkdirAll(to, 0o700); err != nil {
		return err
	}
	for _, name := range names {
		if err := linkFile(filepath.Join(from, name), filepath.Join(to, name)); err != nil {
			return err
		}
	}
	return disk.SyncDirs(to, filepath.Dir(to), filepath.Dir(filepath.Dir(to)))
}

func linkFile(from, to string) error {
	source, err := os.Stat(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for ; err == nil; to += "_" {
		if err = os.Link(from, to); !errors.Is(err, fs.ErrExist) {
			break
		}
		var other fs.FileInfo
		if other, err = os.Stat(to); err == nil && os.SameFile(source, other) {
			break
		}
	}
	return err
}
