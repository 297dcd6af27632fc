package tlog

import "encoding/binary"

// Entry is one element of a Raft log.
type Entry struct {
	Index, Term uint64
	Config      bool   // Data is a Raft configuration change rather than a payload
	Data        []byte // a payload, or empty
}

// The first byte of a payload is one of these tags.
const (
	commandTag    = 1 // uvarint length, command, runs
	checkpointTag = 2 // record, offset and time as 8 bytes each, state
)

const checkpointHeaderBytes = 1 + 3*8

// NewPayload begins the payload of a command, with room for runs to be appended.
func NewPayload(command []byte, runsBytes int) []byte {
	payload := make([]byte, 0, 1+binary.MaxVarintLen32+len(command)+runsBytes)
	return append(binary.AppendUvarint(append(payload, commandTag), uint64(len(command))), command...)
}

// SplitPayload returns the command and the encoded runs of a payload made by NewPayload.
func SplitPayload(payload []byte) (command, runs []byte, err error) {
	if len(payload) == 0 || payload[0] != commandTag {
		return nil, nil, ErrMalformed
	}
	size, n := binary.Uvarint(payload[1:])
	if n <= 0 || size > uint64(len(payload)-1-n) {
		return nil, nil, ErrMalformed
	}
	rest := payload[1+n:]
	return rest[:size], rest[size:], nil
}

// CheckpointPayload returns the payload of an entry that begins a segment. It holds all that a replica needs
// to start from that entry: the position in the log and the owner's state.
func CheckpointPayload(at Position, timeBefore int64, state []byte) []byte {
	payload := append(make([]byte, 0, checkpointHeaderBytes+len(state)), checkpointTag)
	for _, n := range [...]uint64{at.Record, at.Offset, uint64(timeBefore)} {
		payload = binary.LittleEndian.AppendUint64(payload, n)
	}
	return append(payload, state...)
}

// Checkpoint returns the owner's state, if the entry begins a segment.
func (e *Entry) Checkpoint() (state []byte, ok bool) {
	if e.Config || len(e.Data) < checkpointHeaderBytes || e.Data[0] != checkpointTag {
		return nil, false
	}
	return e.Data[checkpointHeaderBytes:], true
}

func (e *Entry) beginsSegment() bool {
	_, ok := e.Checkpoint()
	return ok
}

// Point is a place between two entries.
type Point struct {
	_      struct{} `cbor:",toarray"`
	Index  uint64   // of the entry that follows
	Record uint64
	Offset uint64
	Time   int64 // of the last record before this point
	Byte   int64 // in the segment's file
}

// Position returns the point's record number and byte offset.
func (p Point) Position() Position { return Position{p.Record, p.Offset} }

// pass advances the point over an entry, and calls visit, if it is not nil, for each of the entry's runs. The
// caller supplies run as scratch space, so that a scan allocates nothing.
func (p *Point) pass(e *Entry, run *Run, visit func(*Run)) error {
	switch {
	case e.Config || len(e.Data) == 0:
	case e.beginsSegment():
		p.Record = binary.LittleEndian.Uint64(e.Data[1:])
		p.Offset = binary.LittleEndian.Uint64(e.Data[9:])
		p.Time = int64(binary.LittleEndian.Uint64(e.Data[17:]))
	default:
		_, runs, err := SplitPayload(e.Data)
		for err == nil && len(runs) > 0 {
			run.Start = p.Position()
			run.Count, run.Data = 0, nil
			if runs, err = run.Decode(runs); err == nil {
				end := run.End()
				p.Record, p.Offset = end.Record, end.Offset
				p.Time = run.Time
				if visit != nil {
					visit(run)
				}
			}
		}
		if err != nil {
			return err
		}
	}
	p.Byte += frameBytes(e)
	p.Index = e.Index + 1
	return nil
}
