package tlog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

const recoveryChunkBytes = 1 << 20

// load reads the table.
func (s *Store) load() (storeRow, error) {
	row, err := s.loadStoreRow()
	if err != nil {
		return row, err
	}
	s.salt = row.Salt
	if _, err := s.getRow(rowKey(generationKey), &s.generation); err != nil {
		return row, err
	}
	// The owner's values are checked now, while nothing has been changed and a sound table can still be put back.
	err = s.fs.Scan([]byte{valueKey}, func(key, value []byte) error { return decodeRow(key, value, new([]byte)) })
	if err != nil {
		return row, err
	}
	return row, s.loadLogs()
}

// recover replays the journal into the live segments after a crash, and finds where each ends. It opens no sealed
// segment, and returns the last batch's number.
func (s *Store) recover(row storeRow) (flushed uint64, err error) {
	var recovered []*Log
	if !row.Clean {
		if row.Flushed, err = s.replayJournal(row.Flushed); err != nil {
			return 0, err
		}
		if recovered, err = s.recoverTails(); err != nil {
			return 0, err
		}
	}
	row.Clean, row.Journal = false, &journalRow{}
	if err := s.commit(recovered, versionRow(s.Version()), newRow(rowKey(storeKey), row)); err != nil {
		return 0, err
	}
	// The bad bytes are truncated only after the commit above has recorded each suspect tail. Otherwise a
	// second crash would make the log look intact.
	return row.Flushed, forEach(recovered, (*Log).cutTail)
}

func (s *Store) loadStoreRow() (row storeRow, err error) {
	version, err := s.fs.Get(rowKey(versionKey))
	if err != nil {
		return row, err
	}
	if version == nil {
		s.version.Store(1)
		return storeRow{Salt: rand.Uint64(), Clean: true, isNew: true}, nil
	}
	number, err := parseVersion(version)
	if err != nil {
		return row, err
	}
	s.version.Store(number)
	_, err = s.getRow(rowKey(storeKey), &row)
	return row, err
}

func isSegmentName(name string) bool { return strings.HasSuffix(name, ".tlog") }

func (s *Store) loadLogs() error {
	err := s.fs.Scan([]byte{logKey}, func(key, value []byte) error {
		var row logRow
		if err := decodeRow(key, value, &row); err != nil {
			return err
		}
		l := s.Create(ID(binary.BigEndian.Uint64(key[1:])), row.Replica)
		l.hard = row.Hard
		l.tail, l.reach = row.Tail, row.Reach
		l.batch = row.Batch
		l.points, l.end, l.terms = row.Points, row.End, row.Terms
		l.linked = l.end.Byte > 0
		return nil
	})
	if err != nil {
		return err
	}
	return s.fs.Scan([]byte{segmentKey}, func(key, value []byte) error {
		var segment Segment
		if err := decodeRow(key, value, &segment); err != nil {
			return err
		}
		l := s.logs[ID(binary.BigEndian.Uint64(key[1:]))]
		if l == nil {
			return fmt.Errorf("%w (row %x belongs to no log)", disk.ErrBadTable, key)
		}
		l.sealed = append(l.sealed, segment)
		return nil
	})
}

// replayJournal copies the journal's records to their segments and returns the last batch's number.
//
//	batch              verdict
//	intact             replay it
//	bad, and the last  its logs are Torn
//	bad, not the last  it had been synced: replay it if it can be mended, or else its logs are Damaged
//	missing            every log is Damaged
func (s *Store) replayJournal(flushed uint64) (uint64, error) {
	batches, err := s.readJournal(flushed)
	if err != nil {
		return 0, err
	}
	for i := range len(batches) - 1 {
		batches[i].mend()
		s.preferSegments(&batches[i])
	}
	records := map[*Log][]journalRecord{}
	for _, batch := range batches {
		for _, record := range batch.records {
			l := s.Create(record.log, record.replica)
			if batch.number > l.batch {
				records[l] = append(records[l], record)
				if record.removed {
					delete(records, l)
					err = errors.Join(err, l.erase())
				}
			}
		}
	}
	for i, batch := range batches {
		flushed = batch.number
		if batch.intact {
			continue
		}
		tail := Damaged
		if i == len(batches)-1 {
			tail = Torn
		}
		for _, id := range batch.logs {
			s.Create(id, 0)
		}
		reaches := batch.reaches()
		for _, l := range s.logs {
			if batch.number > l.batch && (batch.logs == nil || slices.Contains(batch.logs, l.id)) {
				l.suspectTail(tail, reaches[l.id])
			}
		}
	}
	return flushed, errors.Join(err, forEach(s.Logs(), func(l *Log) error { return l.replay(records[l]) }))
}

func (l *Log) replay(records []journalRecord) error {
	for len(records) > 0 {
		first := records[0]
		var frames []byte
		for ; len(records) > 0 && records[0].byte == first.byte+int64(len(frames)); records = records[1:] {
			r := records[0]
			if len(r.frames) > 0 && l.blank() {
				l.restartAt(Point{Index: r.segment})
			}
			frames = append(frames, r.frames...)
			l.hard = r.hard
		}
		if len(frames) > 0 {
			if err := l.overwrite(l.liveName(), frames, first.byte); err != nil {
				return err
			}
			l.replayed = first.byte + int64(len(frames))
		}
	}
	return nil
}

// recoverTails extends each log by the valid frames after its row's end, and returns the logs it staged.
func (s *Store) recoverTails() ([]*Log, error) {
	logs := s.Logs()
	if err := forEach(logs, (*Log).recoverTail); err != nil {
		return nil, err
	}
	return logs, s.fs.SyncDir()
}

func (l *Log) recoverTail() error {
	if len(l.points) == 0 {
		return l.stage()
	}
	size, err := l.store.files.size(l.liveName())
	if err != nil {
		return err
	}
	known := l.end
	if l.cut, err = l.findEnd(size); err != nil {
		return err
	}
	var reach *Reach
	if l.cut == Torn {
		if reach, err = l.tornReach(size); err != nil {
			return err
		}
	}
	l.suspectTail(l.cut, reach)
	// A killed process's last write or truncation can be visible in the file without being durable, so sync
	// it.
	if l.end != known || size > 0 && size == l.end.Byte {
		if err := l.store.files.with(l.liveName(), disk.Write, disk.File.Sync); err != nil {
			return err
		}
	}
	l.hard = l.HardState()
	return l.stage()
}

// findEnd extends the log by the frames after its end, and judges what is left. A damaged frame whose write is known
// to have completed stays in the log if the records after it can be numbered, like damage before the saved end.
func (l *Log) findEnd(size int64) (TailState, error) {
	for {
		if err := l.scanTail(size); err != nil {
			return Intact, err
		}
		tail, err := l.classifyTail(size)
		if tail == Torn && l.end.Byte < l.replayed {
			tail = Damaged
		}
		if err != nil || tail != Damaged {
			return tail, err
		}
		if indexed, err := l.indexDamagedEntry(size); err != nil || !indexed {
			return tail, err
		}
	}
}

func (l *Log) scanTail(size int64) error {
	var run Run
	chunk := int64(recoveryChunkBytes)
	for l.end.Byte < size {
		from := l.end.Byte
		s := scanner{log: l.id, at: l.end, data: make([]byte, min(chunk, size-from))}
		whole := from+int64(len(s.data)) == size
		err := l.store.files.read(l.liveName(), s.data, from, true)
		if err != nil {
			return err
		}
		for err = s.next(nil); err == nil; err = s.next(nil) {
			if err := l.indexEntry(&s.entry, &run); err != nil {
				return err
			}
		}
		switch {
		case errors.Is(err, ErrVersion):
			return fmt.Errorf("%s: %w", l.liveName(), err)
		case whole || !errors.Is(err, errShortFrame):
			return nil
		case l.end.Byte == from:
			chunk *= 2
		}
	}
	return nil
}

// classifyTail derives the tail state from the bytes that follow the last valid frame.
//
//	only zeros                                 Intact
//	somewhere, a frame written after a sync    Damaged
//	anything else                              Torn
func (l *Log) classifyTail(size int64) (TailState, error) {
	tail := Intact
	for from := l.end.Byte; from < size; from += recoveryChunkBytes {
		data := make([]byte, min(recoveryChunkBytes+frameHeaderBytes, size-from))
		if err := l.store.files.read(l.liveName(), data, from, true); err != nil {
			return tail, err
		}
		if slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) {
			tail = Torn
		}
		for i := 0; tail == Torn && i+frameHeaderBytes <= len(data); i++ {
			if index := binary.LittleEndian.Uint64(data[i+16:]); index <= l.end.Index || index-l.end.Index > uint64(size) {
				continue
			}
			if flags, ok := frameFlags(data[i:], l.id, from+int64(i)); ok && flags&afterSyncFlag != 0 {
				return Damaged, nil
			}
		}
	}
	return tail, nil
}

// cutTail truncates the bytes that recoverTail could not use. If they may have been acknowledged, it first
// saves them in a file beside the segment.
func (l *Log) cutTail() error {
	if l.cut == Intact {
		return nil
	}
	if l.cut == Damaged {
		if _, err := l.saveFrom(l.end.Byte); err != nil {
			return err
		}
	}
	return l.cutFile()
}

// saveFrom copies the end of the live segment to a file beside it, and returns that file's name.
func (l *Log) saveFrom(start int64) (string, error) {
	size, err := l.store.files.size(l.liveName())
	name := fmt.Sprintf("%s.cut-at-%d", l.liveName(), start)
	for from := start; err == nil && from < size; from += recoveryChunkBytes {
		data := make([]byte, min(recoveryChunkBytes, size-from))
		if err = l.store.files.read(l.liveName(), data, from, false); err == nil {
			err = l.overwrite(name, data, from-start)
		}
	}
	if err != nil {
		return name, err
	}
	return name, l.store.failIf(l.store.fs.SyncDir())
}
