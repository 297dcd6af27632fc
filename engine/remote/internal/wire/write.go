package wire

import (
	"fmt"

	"github.com/tlogfs/tlogfs/engine/vfs"
	"github.com/tlogfs/tlogfs/tlog"
)

// The messages of writes are uvarints, because CBOR would take longer than the rest of a small write's way.

// Write is the message of a WriteFrame. Data goes beside it, and Announced is not sent.
type Write struct {
	vfs.Write
	Handle uint64
	// Locate asks for a Reply with the log's location, in place of a WrittenFrame.
	Locate bool
}

func (w *Write) flags() [4]*bool { return [...]*bool{&w.Append, &w.Sync, &w.Retry, &w.Locate} }

// AppendTo encodes the message.
func (w *Write) AppendTo(dst []byte) []byte {
	var flags uint64
	for bit, set := range w.flags() {
		if *set {
			flags |= 1 << bit
		}
	}
	return tlog.AppendUvarints(dst, flags, w.Handle, w.Offset, w.Process, uint64(w.UID), w.Tag.Slot, w.Tag.Sequence)
}

// ParseWrite decodes what AppendTo made.
func ParseWrite(message []byte) (w Write, err error) {
	var fields [7]uint64
	if rest, ok := tlog.ReadUvarints(message, fields[:]); !ok || len(rest) > 0 || fields[0]>>len(w.flags()) != 0 || fields[4]>>32 != 0 {
		return w, fmt.Errorf("%w: the message of a write", tlog.ErrMalformed)
	}
	for bit, set := range w.flags() {
		*set = fields[0]&(1<<bit) != 0
	}
	w.Handle, w.Offset, w.Process, w.UID = fields[1], fields[2], fields[3], uint32(fields[4])
	w.Tag = vfs.Tag{Slot: fields[5], Sequence: fields[6]}
	return w, nil
}

// AppendProgress encodes the message of a WrittenFrame.
func AppendProgress(dst []byte, p vfs.Progress) []byte {
	return tlog.AppendUvarints(dst, p.ContinueAt, p.Pipelined)
}

// ParseProgress decodes what AppendProgress made.
func ParseProgress(message []byte) (vfs.Progress, error) {
	var fields [2]uint64
	if rest, ok := tlog.ReadUvarints(message, fields[:]); !ok || len(rest) > 0 {
		return vfs.Progress{}, fmt.Errorf("%w: the answer to a write", tlog.ErrMalformed)
	}
	return vfs.Progress{ContinueAt: fields[0], Pipelined: fields[1]}, nil
}
