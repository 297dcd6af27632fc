package tlog

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"slices"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// start checks the files of a data directory against each other, and then recovers the store.
func (s *Store) start() error {
	row, err := s.load()
	if err != nil {
		return err
	}
	found, err := s.vouch(row)
	if err != nil {
		return err
	}
	if loss := found.loss(s, row); loss != nil {
		if !s.options.DespiteLoss {
			return loss
		}
		if err := s.openDespite(loss, found, &row); err != nil {
			return err
		}
	}
	if err := s.keepGaps(found.gaps); err != nil {
		return err
	}
	if row.Flushed, err = s.recover(row); err != nil {
		return err
	}
	if err := s.clearOrphans(found.stamped && s.loss == nil); err != nil {
		return err
	}
	return s.beginRun(row.Flushed)
}

// beginRun labels the journal and the stamp. The table expects the labels only once they are durable.
func (s *Store) beginRun(flushed uint64) (err error) {
	s.journalRow = journalRow{Generation: s.generation, Bytes: int64(s.options.JournalBytes), After: flushed}
	if err := s.retryWhileFull(s.openStamp); err != nil {
		return err
	}
	if err := s.stamp.file.Sync(); err != nil {
		return err
	}
	if s.journal, err = openJournal(s, flushed); err != nil {
		return err
	}
	if err := s.commit(nil, newRow(rowKey(storeKey), storeRow{Salt: s.salt, Flushed: flushed, Journal: &s.journalRow})); err != nil {
		return errors.Join(err, s.journal.close())
	}
	return nil
}

// findings are what is wrong with a data directory whose table can be used.
type findings struct {
	stamped bool // the stamp shows that the table is the latest
	noted   *LossError
	journal *LossError
	gaps    []Gap
}

// vouch changes nothing. It returns a LossError if the table cannot be used.
func (s *Store) vouch(row storeRow) (f findings, err error) {
	names, err := s.list()
	if err != nil {
		return f, err
	}
	if row.isNew {
		// A store commits to its table before it makes any of these files.
		ofStore := func(name string) bool {
			return isSegmentName(name) || name == stampName || name == journalName(0) || name == journalName(1)
		}
		if slices.ContainsFunc(names, ofStore) {
			return f, lostTable("%s is missing or empty", disk.TableFile)
		}
		return f, nil
	}
	if f.noted, err = s.notedLoss(); err != nil {
		return f, err
	}
	if f.noted != nil && f.noted.Table {
		return f, f.noted
	}
	changedSince, err := s.checkStamp(row, names)
	if err != nil {
		return f, err
	}
	f.stamped = changedSince != never
	if !row.Clean {
		if f.journal, err = s.checkJournal(row); err != nil {
			return f, err
		}
	}
	f.gaps, err = s.findGaps(changedSince)
	return f, err
}

const never = math.MaxInt64

// checkStamp returns a LossError if the table is out of date or another store's. Otherwise it returns the time of
// the stamp, as a disk.Info.Changed: only a file that has changed since can have been replaced behind the store's back.
func (s *Store) checkStamp(row storeRow, names []string) (int64, error) {
	stamp, err := s.readLabel(stampName)
	if err != nil {
		return 0, err
	}
	if stamp != nil && stamp.salt != s.salt {
		// The journal decides which of the two does not belong here.
		journal, err := s.readLabel(journalName(0))
		if err != nil {
			return 0, err
		}
		if journal == nil || journal.salt != s.salt {
			return 0, lostTable("%s is another node's, and does not belong with the files in %s/", disk.TableFile, disk.FilesDir)
		}
		stamp = nil
	}
	switch {
	case stamp == nil:
		return never, s.checkTableIsRecent(row, names)
	case stamp.generation > s.generation:
		return 0, lostTable("%s is an older copy: it has %d changes, and %s has seen %d", disk.TableFile, s.generation, filePath(stampName), stamp.generation)
	case stamp.generation < s.generation && row.Clean: // The stamp is a copy, and so may other files be.
		return 0, nil
	}
	info, err := s.fs.Stat(stampName)
	return info.Changed, err
}

// checkTableIsRecent does without the stamp, which the first release did not write.
func (s *Store) checkTableIsRecent(row storeRow, names []string) error {
	if row.Clean {
		batches, err := s.readJournal(row.Flushed)
		if err != nil {
			return err
		}
		if len(batches) > 0 {
			return lostTable("%s is an older copy: the journal has been written since", disk.TableFile)
		}
	}
	for _, name := range names {
		id, index, ok := splitSegmentName(name)
		if l := s.logs[id]; !ok || l == nil || l.blank() || index <= l.points[0].Index {
			continue
		}
		// A crash in Reset leaves a later segment too, but that has only its checkpoint.
		data, err := readWhole(s.fs, name)
		if err != nil {
			return err
		}
		scan := scanner{log: id, at: Point{Index: index}, data: data}
		for scan.next(nil) == nil {
			if scan.entry.Index > index {
				return lostTable("%s is an older copy: it does not know of %s", disk.TableFile, filePath(name))
			}
		}
	}
	return nil
}

// checkJournal looks for signs that the journal is not the one that the last run wrote to. After a clean stop
// that would not matter.
func (s *Store) checkJournal(row storeRow) (*LossError, error) {
	lost := func(what, problem string) *LossError {
		return lostRecords("%s %s, and the node was not stopped cleanly, so the last writes that it acknowledged may be lost", what, problem)
	}
	// The first release has no labels. A run that ended before it had made its labels acknowledged nothing.
	unlabelled := row.Journal == nil
	if unlabelled && len(s.logs) == 0 || !unlabelled && row.Journal.Generation == 0 {
		return nil, nil
	}
	for file := range uint32(2) {
		name := journalName(int(file))
		info, err := s.fs.Stat(name)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return lost(filePath(name), "is missing"), nil
		case err != nil:
			return nil, err
		case info.Size == 0 || !unlabelled && info.Size < row.Journal.Bytes:
			return lost(filePath(name), "is cut short"), nil
		case unlabelled:
			continue
		}
		found, err := s.readLabel(name)
		switch {
		case err != nil:
			return nil, err
		case found == nil:
			return lost(filePath(name), "has been overwritten"), nil
		case found.salt != s.salt:
			return lost(filePath(name), "is another node's"), nil
		case found.generation != row.Journal.Generation || found.file != file:
			return lost(filePath(name), "is an older copy"), nil
		}
	}
	if unlabelled || row.Flushed == row.Journal.After {
		return nil, nil
	}
	// The last batch that was flushed is overwritten only after the other file has been filled with later ones.
	batches, err := s.readJournal(row.Flushed - 1)
	if err == nil && len(batches) == 0 {
		return lost("the journal in "+disk.FilesDir+"/", "is an older copy"), nil
	}
	return nil, err
}

// loss returns why the store should not be opened, or nil.
func (f findings) loss(s *Store, row storeRow) *LossError {
	if loss := cmp.Or(f.noted, f.journal); loss != nil || len(f.gaps) == 0 {
		return loss
	}
	// The table knows all the entries that a sealed segment had, so its loss is no worse than any damage.
	live := slices.IndexFunc(f.gaps, func(g Gap) bool { return g.live })
	if live < 0 && s.options.CanRepair != nil && s.options.CanRepair(s) {
		return nil
	}
	return lostSegments(f.gaps[max(live, 0)], len(f.gaps)-1, live >= 0 && !row.Clean)
}

// openDespite makes every tail suspect that the loss could have cut.
func (s *Store) openDespite(loss *LossError, found findings, row *storeRow) error {
	for _, gap := range found.gaps {
		if gap.live && !row.Clean {
			gap.Log.tail = Damaged
		}
	}
	if !loss.inSegments || found.journal != nil {
		for _, l := range s.logs {
			l.tail = Damaged
		}
		loss.inSegments = false
		row.Clean = false // This has recovery save the tails.
	}
	// Recovery destroys the signs of the loss, so a note must take their place.
	s.loss = loss
	return s.noteLoss(loss)
}

func (s *Store) list() (names []string, err error) {
	err = s.retryWhileShort(func() error {
		names, err = s.fs.List()
		return err
	})
	return names, err
}
