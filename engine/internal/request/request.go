// Package request is the form in which changes reach a replicated state
// machine, and the bookkeeping that makes each happen once however often it is sent.
package request

import (
	"encoding/binary"

	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/tlog"
)

// Header identifies a request.
//
//	time 8 | flags 1 | group, producer, epoch, sequence, after and since as uvarints | size and bytes of any tags
type Header struct {
	Time int64 // set by the leader
	// Retry says that an earlier attempt may still be on its way.
	Retry    bool
	Group    tlog.ID
	Producer uint64
	Epoch    uint64 // a later one voids the producer's earlier requests
	Sequence uint64 // rises with each request, from 1, and may skip
	After    uint64 // if not 0, a sequence that must have succeeded first
	Since    uint64 // no attempt can have appended a record before this one
	Tags     Tags
}

// ClientBit marks the ids of producers outside the cluster, which a log may forget.
const ClientBit = 1 << 63

const (
	flagsAt      = 8
	headerStart  = flagsAt + 1
	headerFields = 6

	retryFlag = 1
	tagsFlag  = 2
)

// Request is a decoded payload. Its slices share the payload's memory.
type Request struct {
	Header
	Op      []byte // CBOR; empty for an append with no conditions
	Runs    []byte
	command []byte
}

// Payload encodes a header and an operation, with room for runs to be appended.
func Payload(h *Header, op []byte, runsBytes int) []byte {
	var memory [128]byte
	binary.LittleEndian.PutUint64(memory[:], uint64(h.Time))
	if h.Retry {
		memory[flagsAt] = retryFlag
	}
	command := tlog.AppendUvarints(memory[:headerStart], uint64(h.Group), h.Producer, h.Epoch, h.Sequence, h.After, h.Since)
	if len(h.Tags) > 0 {
		command[flagsAt] |= tagsFlag
		command = append(binary.AppendUvarint(command, uint64(len(h.Tags))), h.Tags...)
	}
	return tlog.NewPayload(append(command, op...), runsBytes)
}

// Parse decodes a payload.
func Parse(payload []byte) (r Request, err error) {
	if r.command, r.Runs, err = tlog.SplitPayload(payload); err != nil {
		return r, err
	}
	if len(r.command) < headerStart || r.command[flagsAt] > retryFlag|tagsFlag {
		return r, tlog.ErrMalformed
	}
	var f [headerFields]uint64
	op, ok := tlog.ReadUvarints(r.command[headerStart:], f[:])
	if !ok {
		return r, tlog.ErrMalformed
	}
	if r.command[flagsAt]&tagsFlag != 0 {
		size, n := binary.Uvarint(op)
		if n <= 0 || size == 0 || size > uint64(len(op)-n) {
			return r, tlog.ErrMalformed
		}
		r.Tags, op = op[n:n+int(size)], op[n+int(size):]
	}
	r.Time = int64(binary.LittleEndian.Uint64(r.command))
	r.Retry = r.command[flagsAt]&retryFlag != 0
	r.Op = op
	r.Group, r.Producer, r.Epoch, r.Sequence, r.After, r.Since = tlog.ID(f[0]), f[1], f[2], f[3], f[4], f[5]
	return r, nil
}

// Stamp sets the time, in the payload too.
func (r *Request) Stamp(time int64) {
	r.Time = time
	binary.LittleEndian.PutUint64(r.command, uint64(time))
}

// MarkRetry sets Retry, in the payload too.
func (r *Request) MarkRetry() {
	r.Retry = true
	r.command[flagsAt] |= retryFlag
}

// Result is what became of a request.
type Result struct {
	Sequence uint64 `cbor:"1,keyasint,omitempty"`
	// Value is the first record appended, or the id of what was made.
	Value uint64         `cbor:"2,keyasint,omitempty"`
	Err   *errcode.Error `cbor:"3,keyasint,omitempty"`
	// Pipelined tells open handles the log's current ack setting.
	Pipelined bool `cbor:"4,keyasint,omitempty"`
}

// Refused reports whether the request had no effect.
func (r Result) Refused() bool { return r.Err != nil }

// Refusal is the result of a request that had no effect.
func Refusal(err error) Result { return Result{Err: errcode.From(err)} }
