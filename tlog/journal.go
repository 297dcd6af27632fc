package tlog

import (
	"encoding/binary"
	"errors"
	"runtime"
	"strconv"
	"sync"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

var errJournalFull = errors.New("the journal is full")

// journal lets small writes of all logs share a sync. It is two files, written
// once with zeros so that a sync changes no metadata, and used in turn.
//
// There is no journal goroutine: the first writer of a batch waits for the
// batch before, then writes its own with whatever has joined meanwhile.
type journal struct {
	store     *Store
	files     [2]disk.File
	fileBytes int
	scratch   []byte // used by one batch at a time

	mu       sync.Mutex
	open     *journalBatch // still taking records
	previous *journalBatch
	spare    []byte
	file     int
	offset   int
	lastIn   [2]uint64 // the newest batch in each file
	synced   uint64
	flushed  uint64
}

type journalBatch struct {
	number uint64
	logs   []ID
	body   []byte
	done   chan struct{}
	err    error
}

func journalName(file int) string { return "journal." + strconv.Itoa(file) }

// openJournal starts an empty journal whose first batch follows flushed.
func openJournal(s *Store, flushed uint64) (*journal, error) {
	j := &journal{store: s, fileBytes: s.options.JournalBytes, synced: flushed, flushed: flushed}
	j.scratch = disk.Aligned(j.fileBytes / 8)
	j.previous = &journalBatch{number: flushed, done: make(chan struct{})}
	close(j.previous.done)
	for i := range j.files {
		if err := j.openFile(i); err != nil {
			return nil, errors.Join(err, j.close())
		}
	}
	return j, s.fs.SyncDir()
}

func (j *journal) openFile(i int) error {
	file, err := j.store.fs.Open(journalName(i), disk.Write)
	if err != nil {
		return err
	}
	j.files[i] = file
	size, err := file.Size()
	for size = disk.RoundDown(size); err == nil && size < int64(j.fileBytes); size += int64(len(j.scratch)) {
		_, err = file.WriteAt(j.scratch, size)
	}
	return errors.Join(err, file.Sync())
}

func (j *journal) close() (err error) {
	for _, file := range j.files {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

// write makes a record durable and returns the number of its batch. It never
// waits for room, because the flush that makes room may be waiting for the caller.
func (j *journal) write(record *journalRecord) (uint64, error) {
	j.mu.Lock()
	batch, first := j.open, j.open == nil
	if first {
		batch = &journalBatch{number: j.previous.number + 1, body: j.spare[:0], done: make(chan struct{})}
	}
	full := batchBytes(len(batch.logs)+1, len(batch.body)+record.maxBytes()) > len(j.scratch)
	if full || first && !j.makeRoom() {
		j.mu.Unlock()
		return 0, errJournalFull
	}
	batch.logs, batch.body = append(batch.logs, record.log), record.append(batch.body)
	if first {
		j.open, j.spare = batch, nil
	}
	previous := j.previous
	j.mu.Unlock()

	if first {
		j.writeBatch(batch, previous)
	}
	<-batch.done
	return batch.number, batch.err
}

// makeRoom ensures that the largest batch fits at the current offset.
func (j *journal) makeRoom() bool {
	if j.offset+len(j.scratch) <= j.fileBytes {
		return true
	}
	j.store.flushSoon()
	if j.lastIn[1-j.file] > j.flushed {
		return false
	}
	j.file, j.offset = 1-j.file, 0
	return true
}

func (j *journal) writeBatch(batch, previous *journalBatch) {
	<-previous.done
	if len(previous.logs) > 1 {
		runtime.Gosched() // several logs are busy: let those that are about to write join
	}
	j.mu.Lock()
	file, offset := j.files[j.file], j.offset
	j.open, j.previous, j.lastIn[j.file] = nil, batch, batch.number
	j.offset += batchBytes(len(batch.logs), len(batch.body))
	j.mu.Unlock()

	encoded := batch.encode(j.scratch, j.store.salt)
	batch.err = j.store.writeAndSync(file, encoded, int64(offset))

	j.mu.Lock()
	j.spare, batch.body = batch.body, nil
	if batch.err == nil {
		j.synced = batch.number
	}
	j.mu.Unlock()
	close(batch.done)
}

func (j *journal) lastSynced() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.synced
}

// release frees the batches up to number.
func (j *journal) release(number uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.flushed = number
}

// A batch begins on a block and is padded to one. Its header and its list of
// logs have checksums of their own, so that damage can be pinned on some logs.
//
//	batch:   header | header again | log ids, 8 each | records
//	header:  CRC 4 | version 4 | number 8 | logs 4 | logs CRC 4 | records length 4 | records CRC 4
//	record:  log, removed, replica, term, vote, commit, segment, byte and length as uvarints | frames
const batchHeaderBytes = 32

func batchBytes(logs, bodyBytes int) int {
	return disk.RoundUp(2*batchHeaderBytes + 8*logs + bodyBytes)
}

func (b *journalBatch) encode(scratch []byte, salt uint64) []byte {
	le, encoded := binary.LittleEndian, scratch[:2*batchHeaderBytes]
	for _, log := range b.logs {
		encoded = le.AppendUint64(encoded, uint64(log))
	}
	header := le.AppendUint64(le.AppendUint32(encoded[:4], FormatVersion), b.number)
	header = le.AppendUint32(le.AppendUint32(header, uint32(len(b.logs))), checksum(encoded[2*batchHeaderBytes:]))
	header = le.AppendUint32(le.AppendUint32(header, uint32(len(b.body))), checksum(b.body))
	le.PutUint32(header, checksum(header[4:])^uint32(salt))
	copy(encoded[batchHeaderBytes:], header)
	return padToBlock(append(encoded, b.body...))
}

func padToBlock(data []byte) []byte {
	padded := data[:disk.RoundUp(len(data))]
	clear(padded[len(data):])
	return padded
}

// journalRecord is one write to one log: bytes for a segment, and Raft's state.
type journalRecord struct {
	log     ID
	removed bool // the log was deleted, which voids its earlier records
	replica uint64
	hard    HardState
	segment uint64
	byte    int64
	frames  []byte
}

const journalRecordFields = 9

func (r *journalRecord) maxBytes() int {
	return journalRecordFields*binary.MaxVarintLen64 + len(r.frames)
}

func (r *journalRecord) append(dst []byte) []byte {
	var removed uint64
	if r.removed {
		removed = 1
	}
	for _, n := range [journalRecordFields]uint64{
		uint64(r.log), removed, r.replica, r.hard.Term, r.hard.Vote, r.hard.Commit, r.segment, uint64(r.byte), uint64(len(r.frames)),
	} {
		dst = binary.AppendUvarint(dst, n)
	}
	return append(dst, r.frames...)
}
