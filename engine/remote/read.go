package remote

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/tlogfs/tlogfs/engine/remote/internal/wire"
)

const (
	// A reader that goes in order, and uses up a piece within briskTime, gets a next one that is four times larger.
	// A slow one gets only what it asks for, so that its node's hold against trimming stays close to its place.
	briskTime     = 100 * time.Millisecond
	minAheadBytes = 64 << 10
	// A reader that is served from memory tells its node this often, so that it does not count as idle.
	remindInterval = 250 * time.Millisecond
)

// piece is the answer to one read.
type piece struct {
	offset uint64
	data   *wire.Buffer
	// err is io.EOF if the log ended here at the time.
	err error
}

func (p *piece) end() uint64 { return p.offset + uint64(len(p.data.Bytes())) }

// copyTo copies what the piece has from an offset on, which may be nothing.
func (p *piece) copyTo(dst []byte, offset uint64) int {
	if offset < p.offset || offset >= p.end() {
		return 0
	}
	return copy(dst, p.data.Bytes()[offset-p.offset:])
}

// readAhead keeps bytes of a log that its reader has yet to ask for. Committed bytes never change, so only the log's end must come from a node.
type readAhead struct {
	mu      sync.Mutex
	last    piece
	askedAt time.Time
	next    chan piece // the piece after last, if it has been asked for
}

func (h *handle) fetch(ctx, waiting context.Context, offset uint64, size int) piece {
	request := &wire.Request{Op: wire.ReadAt, Offset: offset, Bytes: uint32(min(size, wire.MaxDataBytes))}
	o, err := h.invoke(ctx, &invocation{request: request, waiting: waiting})
	if err == nil && o.reply.EOF {
		err = io.EOF
	}
	return piece{offset, o.data, err}
}

func (h *handle) ReadAt(ctx, waiting context.Context, p []byte, offset uint64) (n int, err error) {
	if h.view.Options == "" {
		return h.readLog(ctx, p, offset)
	}
	if h.view.Sized || !optionsOf(h.view.Options).Follow {
		waiting = nil
	}
	for {
		got := h.fetch(ctx, waiting, offset+uint64(n), len(p)-n)
		copied := copy(p[n:], got.data.Bytes())
		got.data.Release()
		n += copied
		if got.err != nil || copied < wire.MaxDataBytes || n == len(p) {
			return n, got.err
		}
	}
}

func (h *handle) readLog(ctx context.Context, p []byte, offset uint64) (n int, err error) {
	a := &h.ahead
	a.mu.Lock()
	defer a.mu.Unlock()
	n = a.last.copyTo(p, offset)
	if n == len(p) && n > 0 && time.Since(a.askedAt) > remindInterval {
		a.askedAt = time.Now()
		go h.fetch(h.fs.life, nil, a.last.end()-1, 1)
	}
	for n < len(p) && err == nil {
		at := offset + uint64(n)
		err = h.advance(ctx, at, len(p)-n)
		n += a.last.copyTo(p[n:], at)
	}
	if n == len(p) {
		err = nil // The next read meets any error again.
	}
	if a.last.err != nil && offset+uint64(n) >= a.last.end() { // A reader that has caught up keeps no memory.
		a.replace(piece{})
	}
	return n, err
}

// advance makes the piece at an offset the last one. It returns only an error that is current.
func (h *handle) advance(ctx context.Context, offset uint64, wanted int) error {
	a := &h.ahead
	inOrder := offset == a.last.end() && a.last.data != nil
	brisk := inOrder && time.Since(a.askedAt) < briskTime
	if brisk {
		wanted = max(wanted, minAheadBytes, 4*len(a.last.data.Bytes()))
	}
	var err error
	if early := a.takeNext(ctx, inOrder); early.data != nil {
		a.replace(early)
	} else {
		a.replace(h.fetch(ctx, nil, offset, wanted))
		err = a.last.err
	}
	a.askedAt = time.Now()
	if brisk && a.last.err == nil && wanted >= wire.MaxDataBytes {
		next, from := make(chan piece, 1), a.last.end()
		a.next = next
		go func() { next <- h.fetch(h.fs.life, nil, from, wire.MaxDataBytes) }()
	}
	return err
}

// takeNext returns the piece that was asked for early, if there is one and it is wanted.
func (a *readAhead) takeNext(ctx context.Context, wanted bool) piece {
	next := a.next
	a.next = nil
	if next == nil || !wanted {
		return piece{}
	}
	select {
	case early := <-next:
		return early
	case <-ctx.Done():
		return piece{}
	}
}

func (a *readAhead) replace(next piece) {
	a.last.data.Release()
	a.last = next
}
