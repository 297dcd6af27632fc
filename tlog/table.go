package tlog

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/fxamacker/cbor/v2"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// The first byte of a key in the table is one of these. The log's id and the segment's first index follow
// where they apply, big-endian so that rows sort in log order.
const (
	versionKey    = 'v' // the format version, as 4 bytes
	storeKey      = 'j' // storeRow
	generationKey = 'g' // how many commits the table has had
	erasedKey     = 'e' // a log whose files are being deleted
	logKey        = 'l' // logRow
	appliedKey    = 'a' // Snapshot
	segmentKey    = 's' // Segment: the first index level
	pointsKey     = 'p' // []Point: the second
	valueKey      = 'x' // Store.Put, by name
)

type storeRow struct {
	Salt    uint64 // tells this store's journal batches from copies of batches inside records
	Flushed uint64 // no journal batch up to this one is needed
	Clean   bool   // the last process closed the store
	// Journal is nil if the first release ran last, because that drops a field which it does not know.
	Journal *journalRow `cbor:",omitempty"`
	isNew   bool        // the table is empty
}

// journalRow describes the journal of the last run. It is zero until that has been labelled.
type journalRow struct {
	Generation uint64 // in the labels
	Bytes      int64  // of each file
	After      uint64 // the batch before the run's first
}

// logRow is a log as of its last flush. Recovery scans its live segment from End.
type logRow struct {
	Replica uint64
	Hard    HardState
	Tail    TailState `cbor:"Doubt"` // the key is fixed by the disk format
	Batch   uint64    // the last journal batch that this row includes
	Points  []Point
	End     Point
	Terms   []termStart
	Reach   *Reach `cbor:",omitempty"` // A build that does not know this field drops it, which is safe.
}

func rowKey(kind byte, ids ...uint64) []byte {
	key := []byte{kind}
	for _, id := range ids {
		key = binary.BigEndian.AppendUint64(key, id)
	}
	return key
}

// newRow encodes a value as CBOR followed by a checksum, because bbolt does not checksum its data.
func newRow(key []byte, value any) disk.Row {
	encoded, err := cbor.Marshal(value)
	if err != nil {
		panic(err) // only a type that cannot be encoded fails
	}
	return disk.Row{Key: key, Value: binary.LittleEndian.AppendUint32(encoded, checksum(encoded)^checksum(key))}
}

// A log's terms and a segment's points can outgrow the default limit on an array.
var rowDecoder, _ = cbor.DecOptions{MaxArrayElements: math.MaxInt32}.DecMode()

func decodeRow(key, row []byte, value any) error {
	end := len(row) - 4
	if end < 0 || binary.LittleEndian.Uint32(row[end:]) != checksum(row[:end])^checksum(key) {
		return fmt.Errorf("%w (row %x: %w)", disk.ErrBadTable, key, errChecksum)
	}
	if err := rowDecoder.Unmarshal(row[:end], value); err != nil {
		return fmt.Errorf("row %x of %s: %w", key, disk.TableFile, err)
	}
	return nil
}

func (s *Store) getRow(key []byte, value any) (found bool, err error) {
	row, err := s.fs.Get(key)
	if err != nil || row == nil {
		return false, err
	}
	return true, decodeRow(key, row, value)
}

// Get reads a value that was stored with Put.
func (s *Store) Get(name string) (value []byte, err error) {
	_, err = s.getRow(append([]byte{valueKey}, name...), &value)
	return value, asLoss(err)
}

// Put durably stores a small value that belongs to no log.
func (s *Store) Put(name string, value []byte) error {
	return s.commit(nil, newRow(append([]byte{valueKey}, name...), value))
}

// commit writes the rows that logs have staged, and any others, in one transaction.
func (s *Store) commit(logs []*Log, rows ...disk.Row) error {
	s.committing.lock()
	defer s.committing.unlock()
	// Taking the rows under the commit lock keeps an older row from overwriting a newer one.
	for _, l := range logs {
		l.mu.Lock()
		rows = append(rows, l.staged...)
		l.staged = nil
		l.mu.Unlock()
	}
	if err := s.Err(); err != nil || len(rows) == 0 {
		return err
	}
	if s.options.Watch && s.stamp != nil {
		if err := s.failIf(s.checkGeneration()); err != nil {
			return err
		}
	}
	rows = append(append(s.tombstones, rows...), newRow(rowKey(generationKey), s.generation+1))
	s.tombstones = nil
	if err := s.durably(func() error { return s.fs.Commit(rows) }); err != nil {
		return err
	}
	s.generation++
	if s.stamp != nil {
		_ = s.stamp.write(s) // The commit stands, and the next one brings the stamp up to date.
	}
	return nil
}
