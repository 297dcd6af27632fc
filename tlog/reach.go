package tlog

import (
	"bytes"
	"encoding/binary"
)

// A sector is written whole or not at all, and may be lost whole.
const sectorBytes = 512

// Reach is the last entry of a write that recovery has cut.
type Reach struct {
	_           struct{} `cbor:",toarray"`
	Term, Index uint64
}

// Reach returns the furthest that a log with a torn tail can have got, if what was cut showed that.
func (l *Log) Reach() (reach Reach, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.tail != Torn || l.reach == nil {
		return reach, false
	}
	return *l.reach, true
}

// suspectTail records that a write has been cut. reach is nil if its last entry is unknown.
func (l *Log) suspectTail(tail TailState, reach *Reach) {
	if tail == Intact {
		return
	}
	if logger := l.store.options.Logger; logger != nil && tail == Torn {
		logger.Warn("cut a log's last write, which the crash has torn or which has been damaged since", "log", l.id)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch earlier := l.reach; {
	case l.tail == Intact || reach == nil:
		l.reach = reach
	case earlier != nil && (earlier.Term < reach.Term || earlier.Term == reach.Term && earlier.Index < reach.Index):
		l.reach = reach
	}
	l.tail = max(l.tail, tail)
}

// tornReach follows the frame headers after the log's end, and returns the last if nothing can have come after it.
func (l *Log) tornReach(size int64) (reach *Reach, err error) {
	le := binary.LittleEndian
	at := l.end.Byte + headerOffset(l.end)
	header := make([]byte, frameHeaderBytes)
	for index := l.end.Index; ; index++ {
		if err := l.store.files.read(l.liveName(), header, at, true); err != nil {
			return nil, err
		}
		if _, ok := frameFlags(header, l.id, at); !ok || le.Uint64(header[16:]) != index {
			break
		}
		reach = &Reach{Term: le.Uint64(header[24:]), Index: index}
		at += frameHeaderBytes + int64(le.Uint32(header[8:]))
	}
	if at > size || size-at > recoveryChunkBytes {
		return nil, nil
	}
	// The zeros after the last frame are padding only if they begin in a sector that has kept its other bytes.
	kept := at % sectorBytes
	rest := make([]byte, size-at+kept)
	if err := l.store.files.read(l.liveName(), rest, at-kept, true); err != nil {
		return nil, err
	}
	if used := int64(len(bytes.TrimRight(rest, "\x00"))); used == 0 || used > kept {
		return nil, nil
	}
	return reach, nil
}
